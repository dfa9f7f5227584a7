fn main() -> std::process::ExitCode {
    lockbench::main()
}
