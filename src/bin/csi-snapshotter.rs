fn main() -> std::process::ExitCode {
    snapshot_controller::csi_snapshotter()
}
