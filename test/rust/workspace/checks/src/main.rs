//! Runs the check that its argument names. Each asserts what it expects, and holds on Linux too.

mod machine;
mod runtime;
mod system;

fn main() {
    let name = std::env::args().nth(1).expect("the name of a check");
    match name.as_str() {
        "assembly" => machine::assembly(),
        "arithmetic" => machine::arithmetic(),
        "cpu-features" => machine::cpu_features(),
        "large-frame" => machine::large_frame(),
        "foreign-code" => runtime::foreign_code(),
        "threads" => runtime::threads(),
        "unwinding" => runtime::unwinding(),
        "backtrace" => runtime::backtrace(),
        "files" => system::files(),
        "processes" => system::processes(),
        "proc-macro" => assert_eq!(macros::count!(one two three), 3),
        "panic" => panic!("nobody catches this"),
        "overflow" => runtime::overflow_a_stack(),
        "echo" => drop(std::io::copy(&mut std::io::stdin(), &mut std::io::stdout())),
        "configuration" => println!(
            "flags={} avx2={} avx512={} assertions={} unwind={}",
            cfg!(from_rustflags),
            cfg!(target_feature = "avx2"),
            cfg!(target_feature = "avx512f"),
            cfg!(debug_assertions),
            cfg!(panic = "unwind"),
        ),
        _ => panic!("there is no check called {name}"),
    }
    println!("{name}: ok");
}
