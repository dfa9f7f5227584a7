/// The drivers allocate for every request, and the system's allocator showed in each profile.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lockbench::main()
}
