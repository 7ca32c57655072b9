fn main() -> std::process::ExitCode {
    fleetwarden::main()
}
