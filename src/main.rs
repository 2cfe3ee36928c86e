fn main() -> std::process::ExitCode {
    cloudmap_mcs::cli::main()
}
