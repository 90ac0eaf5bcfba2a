//! What the driver's error codes mean for a GPU.

pub enum Meaning {
    /// An application's own error, a mere notice, or a code that is not known.
    Nothing,
    SpoilsTasks(String),
    BreaksGpu(String),
}

pub fn meaning(code: u64) -> Meaning {
    let cause = match code {
        94 => return Meaning::SpoilsTasks("Xid 94 (a contained memory error)".to_owned()),
        48 => "a double-bit memory error",
        62 => "a halt of its microcontroller",
        64 => "a failure to retire bad memory",
        74 => "an NVLink error",
        79 => "it has fallen off the bus",
        95 => "an uncontained memory error",
        119 => "its system processor does not answer",
        120 => "an error of its system processor",
        140 => "an unrecovered memory error",
        _ => return Meaning::Nothing,
    };
    Meaning::BreaksGpu(format!("Xid {code} ({cause})"))
}
