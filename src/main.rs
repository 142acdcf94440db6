fn main() -> std::process::ExitCode {
    ebb::main(ebb::policy::Registry::default())
}
