//! The enclave image: the kernel on top of the platform. The same file runs on hardware and in simulation.

#![no_std]
#![no_main]

occlum_platform::enclave_main!(occlum_kernel::main);
