fn main() {
    println!("cargo::rerun-if-changed=c");
    cc::Build::new().file("c/fold.c").compile("fold");
    cc::Build::new().cpp(true).file("c/parse.cpp").compile("parse");
}
