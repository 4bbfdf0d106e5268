//! What a warning of the provisioner or the kubelet says about a snapshot. Only the driver's own word counts.

use snapshot_core::drivers;

/// Drivers report these with any code.
const NOT_THE_DATA: [&str; 6] = ["secret", "passphrase", "credential", "no space", "insufficient", "quota"];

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
    pub fn for_provisioning(driver: &str, message: &str) -> Blame {
        Blame::of(message, drivers::profile(driver).lacks_source(message))
    }

    pub fn for_mounting(driver: &str, message: &str) -> Blame {
        Blame::of(message, drivers::profile(driver).is_faulted(message))
    }

    fn of(message: &str, is_lost: bool) -> Blame {
        // What comes before the driver's answer has the user's own names in it.
        let answer = message.split_once("rpc error: code = ").map(|(_, answer)| answer);
        let code = answer.and_then(|answer| answer.split(' ').next());
        let says = |word: &str| answer.unwrap_or(message).to_lowercase().contains(word);
        match code {
            None if says("error resolving value") => Blame::Template,
            None => Blame::Nothing,
            Some(_) if NOT_THE_DATA.into_iter().any(says) => Blame::Nothing,
            Some(_) if is_lost => Blame::Lost,
            Some("OutOfRange") => Blame::Size,
            Some("InvalidArgument" | "Internal" | "Unknown") if says(" size") => Blame::Size,
            Some("Internal" | "Unknown" | "DataLoss" | "NotFound") => Blame::Backend,
            Some(_) => Blame::Nothing,
        }
    }
}
