//! The vDSO and the requests that change pages, on a small enclave that does as it is told.

use std::arch::{asm, global_asm};
use std::sync::atomic::AtomicU64;
use std::{slice, thread};

use libc::{EAGAIN, EFAULT, EPERM};
use occlum_abi::sgx::secinfo::{MODIFIED, PENDING, RESTRICTED, TYPE_REGULAR, TYPE_TRIM};
use occlum_abi::sgx::{leaf, ssa, vector};
use occlum_host::backend::{Entry, Exit, Fault, INTERRUPT, Registers};
use occlum_host::sgx::request;
use occlum_host::sgx::uapi::EnclaveRun;

use super::*;

/// What RDI asks for.
const ECHO: u64 = 0;
const LOAD: u64 = 1;
const DIVIDE_BY_ZERO: u64 = 2;
const SPIN: u64 = 3;
const ACCEPT: u64 = 4;

// It keeps the way out in R10 and leaves garbage in R12 to R15. Its handler sends what it interrupts to the exit.
global_asm!(
    ".globl small_enclave, small_enclave_end",
    "small_enclave:",
    "mov r10, rcx",
    ".irp register, r12, r13, r14, r15",
    "mov \\register, -1",
    ".endr",
    "lea r11, [rip + 8f]",
    "test rax, rax",
    "jz 2f",
    "mov [rbx + {saved_rip}], r11",
    "jmp 8f",
    "2:",
    "cmp edi, {load}",
    "je 3f",
    "cmp edi, {divide_by_zero}",
    "je 4f",
    "cmp edi, {spin}",
    "je 5f",
    "cmp edi, {accept}",
    "jne 8f",
    "lea rbx, [rbx + {block}]",
    "mov [rbx], rdx",
    "mov rcx, rsi",
    "mov eax, {eaccept}",
    "enclu",
    "mov rsi, rax",
    "jmp 8f",
    "3:",
    "mov rsi, [rsi]",
    "jmp 8f",
    // Unmasked, and with DF set.
    "4:",
    "mov dword ptr fs:[64], 0",
    "ldmxcsr fs:[64]",
    "std",
    "xorps xmm0, xmm0",
    "divss xmm0, xmm0",
    "5:",
    "mov qword ptr [rsi], 1",
    "jmp 5b",
    "8:",
    "cld",
    "mov rbx, r10",
    "mov eax, {eexit}",
    "enclu",
    "small_enclave_end:",
    load = const LOAD,
    divide_by_zero = const DIVIDE_BY_ZERO,
    spin = const SPIN,
    accept = const ACCEPT,
    saved_rip = const per_cpu::SSA + ssa::RIP,
    block = const per_cpu::BLOCK,
    eaccept = const leaf::EACCEPT,
    eexit = const leaf::EEXIT,
);

struct Small {
    device: &'static StandIn,
    hardware: &'static Hardware,
    base: u64,
}

/// A process has one simulator, so the tests take turns with one enclave.
fn small() -> MutexGuard<'static, Small> {
    unsafe extern "C" {
        static small_enclave: u8;
        static small_enclave_end: u8;
    }
    static SMALL: LazyLock<Mutex<Small>> = LazyLock::new(|| {
        let (first, end) = (&raw const small_enclave, &raw const small_enclave_end);
        // SAFETY: these are the bounds of the code above.
        let code = unsafe { slice::from_raw_parts(first, end as usize - first as usize) };
        let (device, hardware, base) = start(Machine::USUAL, &blueprint(code));
        Mutex::new(Small { device, hardware, base })
    });
    let small = SMALL.lock().unwrap();
    small.hardware.attach_thread().unwrap();
    small
}

impl Small {
    /// Makes the entries in turn, from one stack frame, and gives their exits.
    #[inline(never)]
    fn run<const N: usize>(&self, entries: [Entry; N]) -> [Exit; N] {
        let mut exits = [Exit::Interrupted; N];
        for (entry, exit) in entries.into_iter().zip(&mut exits) {
            *exit = std::hint::black_box(self.hardware as &dyn Backend).enter(0, entry).unwrap();
        }
        exits
    }

    /// The asynchronous exit that `registers` lead to. The handler then ends that stay.
    fn first_exit(&self, registers: Registers) -> Exit {
        let [exit, handled, resumed] = self.run([Entry::Enter(registers), Entry::Enter([0; 5]), Entry::Resume]);
        assert!(matches!([handled, resumed], [Exit::Left(_), Exit::Left(_)]));
        exit
    }

    fn accept(&self, pages: Range<u64>, flags: u64) -> bool {
        let accept = |page| self.run([Entry::Enter([ACCEPT, self.base + page, flags, 0, 0])]);
        pages.step_by(PAGE as usize).all(|page| matches!(accept(page), [Exit::Left([_, 0, ..])]))
    }

    /// Calls the vDSO as C would, and gives its result and R12.
    fn call_vdso(&self, leaf: u32, run: &mut EnclaveRun) -> (c_int, u64) {
        let (status, r12);
        // SAFETY: the small enclave only echoes, and what it clobbers is declared.
        unsafe {
            asm!("push {run}", "push {run}", "call {function}", "add rsp, 16",
                run = in(reg) run, function = in(reg) self.device.enter_function(), in("rdi") ECHO, in("ecx") leaf,
                lateout("eax") status, inout("r12") 0u64 => r12, lateout("r13") _, lateout("r14") _, lateout("r15") _,
                clobber_abi("C"));
        }
        (status, r12)
    }

    /// The first answer that is not one of the driver's early stops.
    fn insist<R: Request + Copy>(&self, original: R) -> (Option<c_int>, R) {
        let attempt = |mut copy| (errno(request(self.device, &mut copy)), copy);
        std::iter::repeat(original).map(attempt).find(|(errno, _)| !matches!(errno, Some(EAGAIN | EBUSY))).unwrap()
    }
}

#[test]
fn the_vdso_checks_its_arguments_reports_a_refusal_and_saves_few_registers() {
    let small = small();
    let tcs = small.base + layout::cpu(0);
    let outcome =
        |leaf, mut run: EnclaveRun| (small.call_vdso(leaf, &mut run), run.function, run.exception_vector as u8);
    let mut with_reserved = EnclaveRun::new(tcs);
    with_reserved.reserved[215] = 1;

    assert_eq!(outcome(leaf::EENTER, EnclaveRun::new(tcs)), ((0, u64::MAX), leaf::EEXIT, 0));
    assert_eq!(outcome(leaf::EENTER, with_reserved), ((-EINVAL, 0), 0, 0));
    assert_eq!(outcome(leaf::EEXIT, EnclaveRun::new(tcs)), ((-EINVAL, 0), 0, 0));
    assert_eq!(outcome(leaf::ERESUME, EnclaveRun::new(tcs)), ((0, 0), leaf::ERESUME, vector::GENERAL_PROTECTION));
    assert_eq!(outcome(leaf::EENTER, EnclaveRun::new(tcs + PAGE)), ((0, 0), leaf::EENTER, vector::PAGE_FAULT));
    small.hardware.protect(layout::cpu(0)..layout::cpu(0) + PAGE, Rights::READ).unwrap();
    assert_eq!(outcome(leaf::EENTER, EnclaveRun::new(tcs)), ((0, 0), leaf::EENTER, vector::PAGE_FAULT));
    small.hardware.protect(layout::cpu(0)..layout::cpu(0) + PAGE, Rights::ALL).unwrap();
}

#[test]
fn five_registers_pass_in_and_out() {
    assert!(matches!(small().run([Entry::Enter([ECHO, 1, 2, 3, 4])]), [Exit::Left([ECHO, 1, 2, 3, 4])]));
}

#[test]
fn the_host_learns_the_page_of_a_fault_and_who_refused() {
    let (small, page) = (small(), 100 * PAGE);
    let address = small.base + page;
    for (rights, error_code) in [(Rights::NONE, 0), (Rights::ALL, Fault::PRESENT | Fault::REFUSED_BY_EPCM)] {
        small.hardware.protect(page..page + PAGE, rights).unwrap();
        let exit = small.first_exit([LOAD, address + 24, 0, 0, 0]);
        assert!(matches!(exit, Exit::Faulted(fault) if fault == Fault::of_page(address, error_code)), "{exit:x?}");
    }
}

#[test]
fn the_host_goes_on_with_its_own_flags_and_modes_after_an_exception() {
    let small = small();
    let (mut mxcsr, mut flags) = (0u32, 0u64);
    for entry in [Entry::Enter([DIVIDE_BY_ZERO, 0, 0, 0, 0]), Entry::Enter([0; 5]), Entry::Resume] {
        if let [Exit::Faulted(Fault { vector: vector::SIMD_ERROR, .. })] = small.run([entry]) {
            // SAFETY: only reads registers.
            unsafe { asm!("stmxcsr [{}]", "pushfq", "pop {}", in(reg) &raw mut mxcsr, out(reg) flags) };
        }
    }
    assert_eq!((mxcsr, flags & 1 << 10), (0x1F80, 0));
}

#[test]
fn a_signal_ends_the_call_and_a_busy_tcs_refuses_another_thread() {
    let (small, is_inside) = (&*small(), AtomicU64::new(0));
    // SAFETY: has no preconditions.
    let spinner = unsafe { libc::pthread_self() };
    // This interrupt is not to be one of those that come with a page fault.
    small.device.interrupts.store(1, Relaxed);
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            small.hardware.attach_thread().unwrap();
            while is_inside.load(Relaxed) == 0 {
                thread::yield_now();
            }
            let refusal = small.hardware.enter(0, Entry::Enter([0; 5])).err();
            // SAFETY: that thread outlives this one.
            unsafe { libc::pthread_kill(spinner, INTERRUPT) };
            refusal
        });
        assert!(matches!(small.first_exit([SPIN, is_inside.as_ptr() as u64, 0, 0, 0]), Exit::Interrupted));
        assert!(other.join().unwrap().unwrap().to_string().contains("refused to enter the enclave, with exception 13"));
    });
}

#[test]
fn the_driver_refuses_a_bad_change() {
    let (small, offset) = (small(), 200 * PAGE);
    assert!(small.accept(offset..offset + PAGE, TYPE_REGULAR | PENDING | 3));
    let restrict = RestrictPermissions { offset, length: PAGE, permissions: 1, ..Default::default() };
    let trim = ModifyTypes { offset, length: PAGE, page_type: TYPE_TRIM >> 8, ..Default::default() };
    let remove = RemovePages { offset, length: PAGE, count: 0 };

    for (request, errno) in [
        (RestrictPermissions { permissions: 2, ..restrict }, EINVAL),
        (RestrictPermissions { permissions: 9, ..restrict }, EINVAL),
        (RestrictPermissions { count: PAGE, ..restrict }, EINVAL),
        (RestrictPermissions { result: 1, ..restrict }, EINVAL),
        (RestrictPermissions { offset: offset + 8, ..restrict }, EINVAL),
        (RestrictPermissions { offset: SIZE, ..restrict }, EINVAL),
        (RestrictPermissions { offset: layout::cpu(0), ..restrict }, EINVAL),
        (RestrictPermissions { offset: offset + PAGE, ..restrict }, EFAULT),
    ] {
        assert_eq!(small.insist(request).0, Some(errno), "{request:?}");
    }
    let (errno, answer) = small.insist(RestrictPermissions { length: 2 * PAGE, ..restrict });
    assert_eq!((errno, answer.count), (Some(EFAULT), PAGE));

    assert_eq!(small.insist(ModifyTypes { page_type: TYPE_REGULAR >> 8, ..trim }).0, Some(EINVAL));
    assert_eq!(small.insist(ModifyTypes { count: PAGE, ..trim }).0, Some(EINVAL));
    assert_eq!([small.insist(remove).0, small.insist(trim).0], [Some(EPERM), None]);
    assert_eq!([small.insist(remove).0, small.insist(trim).0], [Some(EPERM), Some(EINVAL)]);
    assert!(small.accept(offset..offset + PAGE, TYPE_TRIM | MODIFIED));
    assert_eq!(small.insist(RemovePages { count: PAGE, ..remove }).0, Some(EINVAL));
    assert_eq!([small.insist(remove).0, small.insist(remove).0], [None, Some(EFAULT)]);
}

#[test]
fn the_back_end_changes_every_page_however_often_the_driver_stops() {
    let (small, pages) = (small(), 300 * PAGE..330 * PAGE);
    let before = small.device.requests.load(Relaxed);
    for _ in 0..BUSY_PERIOD {
        assert!(small.accept(pages.clone(), TYPE_REGULAR | PENDING | 3));
        small.hardware.restrict(pages.clone(), Rights::READ).unwrap();
        assert!(small.accept(pages.clone(), TYPE_REGULAR | RESTRICTED | 1));
        small.hardware.trim(pages.clone()).unwrap();
        assert!(small.accept(pages.clone(), TYPE_TRIM | MODIFIED));
        small.hardware.remove(pages.clone()).unwrap();
    }
    // A request that is not stopped counts twice.
    assert!(small.device.requests.load(Relaxed) - before > 2 * 3 * BUSY_PERIOD);
    let refusal = small.hardware.remove(pages).unwrap_err().to_string();
    assert!(refusal.contains("the SGX driver refused RemovePages"), "{refusal}");
}
