//! What the name of an Azure size says.

/// `None` where the number in the name is not the count, as in the oldest families.
pub fn cpus(size: &str) -> Option<u32> {
    let size = size.to_ascii_lowercase();
    let name = size.strip_prefix("standard_")?;
    let (family, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    // A constrained size, such as E64-16s, has the second number.
    let rest = rest.split_once('-').map_or(rest, |(_, constrained)| constrained);
    let number = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let version = name.rsplit_once("_v").and_then(|(_, version)| version.parse().ok()).unwrap_or(1);
    let is_count = match family {
        "a" => version >= 2,
        "d" | "ds" => version >= 3 || number <= 2,
        "g" | "gs" => false,
        _ => true,
    };
    is_count.then_some(number)
}

pub fn has_gpus(size: &str) -> bool {
    size.to_ascii_lowercase().starts_with("standard_n")
}
