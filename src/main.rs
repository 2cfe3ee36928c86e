/// glibc's allocator leaves holes between what is kept and the buffers of requests, which double
/// the heap at thousands of services.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cloudmap_mcs::cli::main()
}
