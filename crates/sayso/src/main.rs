//! The `sayso` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default freed memory stays resident for seconds. Much less than this, and large calls pay to fault it back in.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 10;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    sayso::cli::main()
}
