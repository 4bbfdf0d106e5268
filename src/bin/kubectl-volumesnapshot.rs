fn main() -> std::process::ExitCode {
    snapshot_controller::kubectl_volumesnapshot()
}
