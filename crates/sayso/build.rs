//! Has the linker put the functions in `layout.txt` side by side.
//!
//! They are a small part of the program. Scattered through it, they keep most of its pages resident, and more of them
//! than the processor can map at once. A pattern that no longer matches only loses its place.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=layout.txt");
    // Not every linker reads scripts.
    let has_usual_linker =
        env::var_os("RUSTC_LINKER").is_none() && !env::var("CARGO_ENCODED_RUSTFLAGS")?.contains("link");
    if env::var("PROFILE")? != "release" || env::var("TARGET")? != "x86_64-unknown-linux-gnu" || !has_usual_linker {
        return Ok(());
    }
    let (layout, mut groups) = (fs::read_to_string("layout.txt")?.replace('\r', ""), String::new());
    for prefix in [".text", ".text.unlikely"] {
        for group in layout.split("\n\n") {
            let symbols = group.lines().filter(|line| !line.starts_with('#'));
            groups += &format!("*({})\n", symbols.map(|symbol| format!("{prefix}.{symbol}\n")).collect::<String>());
        }
    }
    let script = Path::new(&env::var("OUT_DIR")?).join("layout.ld");
    fs::write(&script, format!("SECTIONS {{ .text.serving : {{ {groups} }} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
