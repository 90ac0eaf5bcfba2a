//! What an Azure pool needs, from whichever tool it comes.

use crate::{Yaml, tree::At};

pub const SUBSCRIPTION: &str = "the id of the subscription";
pub const GROUP: &str = "a resource group that exists";
pub const SUBNET: &str = "a subnet in the group, as NETWORK/SUBNET";
pub const SSH_KEY: &str = "the text of a public SSH key";

/// `parts` are the keys of the publisher, offer, SKU and version, and `id` that of a custom image.
pub fn image(config: &At, parts: [&str; 4], id: &str) -> Yaml {
    if let Some(id) = config.get(id).take_word("image") {
        parts.iter().for_each(|part| config.get(part).leave("the custom image takes its place"));
        return id.into();
    }
    match parts.map(|part| config.get(part).take_word("image")) {
        [Some(publisher), Some(offer), Some(sku), version] => {
            format!("{publisher}:{offer}:{sku}:{}", version.unwrap_or("latest")).into()
        }
        _ => Yaml::blank("the image, as PUBLISHER:OFFER:SKU:VERSION"),
    }
}
