fn main() -> std::process::ExitCode {
    taskaction_operator::main()
}
