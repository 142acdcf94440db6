fn main() -> std::process::ExitCode {
    ebb::main(ebb_core::policy::Registry::default())
}
