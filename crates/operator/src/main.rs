// In a burst, glibc's allocator took almost half of the operator's CPU time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    taskaction_operator::main()
}
