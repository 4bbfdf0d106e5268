fn main() -> std::process::ExitCode {
    snapshot_controller::snapshot_scheduler()
}
