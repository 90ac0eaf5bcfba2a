//! The providers `gce` and `azure`, against fakes on loopback that hold every call to the vendor's API description.

#[macro_use]
#[path = "../clouds/mod.rs"]
mod clouds;

/// A test for each of the stories in `calls.rs`.
macro_rules! calls {
    ($fake:ty) => {
        calls!($fake: misspelled_field, late_refusal, every_page, throttled, token_renewed, namesake, wrong_settings,
            reboot, switched_off);
    };
    ($fake:ty: $($story:ident),+) => {$(
        #[test]
        fn $story() {
            if let Some(stage) = $crate::clouds::stage::Stage::<$fake>::start() {
                $crate::calls::$story(&stage);
            }
        }
    )+};
}

#[cfg(feature = "azure")]
mod azure;
mod calls;
mod description;
mod desk;
#[cfg(feature = "gce")]
mod gce;

use clouds::rig;
