//! What a warning of the provisioner or the kubelet says about a snapshot. Only the driver's own word counts.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// The data is gone, and asking again will not help.
    Lost,
    /// The backend fails, which counts against the snapshot if it lasts.
    Backend,
    /// The driver does not take the claim's size.
    Size,
    /// The class names its secrets after an annotation that the claim lacks.
    Template,
    /// It is busy, full or still copying, or the fault is not the storage's.
    Nothing,
}

impl Blame {
    pub fn of(message: &str) -> Blame {
        let code = message.split_once("rpc error: code = ").and_then(|(_, rest)| rest.split(' ').next());
        let says = |word: &str| message.to_lowercase().contains(word);
        match code {
            None if says("error resolving value") => Blame::Template,
            None => Blame::Nothing,
            Some(_) if says("volume is faulted") => Blame::Lost,
            Some(_) if ["secret", "passphrase", "credential"].into_iter().any(says) => Blame::Nothing,
            Some("NotFound") => Blame::Lost,
            Some("OutOfRange") => Blame::Size,
            Some("InvalidArgument" | "Internal" | "Unknown") if says(" size") => Blame::Size,
            Some("Internal" | "Unknown" | "DataLoss") => Blame::Backend,
            Some(_) => Blame::Nothing,
        }
    }
}
