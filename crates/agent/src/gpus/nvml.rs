//! The few calls of NVIDIA's management library that the watcher makes. Any of them may hang or crash.
//!
//! The signatures are those of `nvml.h`, in which a function that changes gets a new name. Handles are opaque and only
//! ever come from the library, every pointer is to a live value of the type that the call writes, the library is never
//! unloaded, and its calls may be made from any thread.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_uint},
    fmt,
};

use libloading::Library;

/// Only the development package has the name without a version.
const LIBRARY: &str = "libnvidia-ml.so.1";
const TEXT_BYTES: usize = 96;
const XID_EVENT: u64 = 8;
const UNCORRECTED: c_uint = 1;
const SINCE_THE_DRIVER_LOADED: c_uint = 0;

pub struct Nvml(&'static Library);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(usize);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct EventSet(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(c_int);

#[derive(Default)]
#[repr(C)]
pub struct Memory {
    pub total: u64,
    free: u64,
    pub used: u64,
}

#[derive(Default)]
#[repr(C)]
struct Event {
    device: Device,
    kind: u64,
    data: u64,
    instances: [c_uint; 2],
}

impl Error {
    pub const NO_PERMISSION: Self = Self(4);
    pub const LOST: Self = Self(15);
    pub const NEEDS_RESET: Self = Self(16);
    const NO_SUCH_FUNCTION: Self = Self(13);
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            3 => "not supported",
            4 => "no permission",
            8 => "too little power",
            9 => "the driver is not loaded",
            13 => "the driver is too old",
            15 => "the GPU is lost",
            16 => "the GPU needs a reset",
            17 => "the system blocks access to the GPU",
            18 => "the library and the loaded driver differ in version",
            code => return write!(f, "NVML error {code}"),
        };
        write!(f, "NVML error {} ({meaning})", self.0)
    }
}

macro_rules! call {
    ($nvml:expr, $name:literal($($argument:expr => $kind:ty),*)) => {{
        // SAFETY: see the head of this file.
        let code = unsafe {
            let function = $nvml.0.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name);
            function.map_or(Error::NO_SUCH_FUNCTION.0, |function| function($($argument),*))
        };
        if code == 0 { Ok(()) } else { Err(Error(code)) }
    }};
}

impl Nvml {
    pub fn load() -> Option<Self> {
        // SAFETY: this runs the library's initialisers, in a process that exists for nothing else.
        unsafe { Library::new(LIBRARY) }.ok().map(|library| Self(Box::leak(Box::new(library))))
    }

    pub fn start(&self) -> Result<(), Error> {
        call!(self, c"nvmlInit_v2"())
    }

    pub fn count(&self) -> Result<u32, Error> {
        let mut count = 0;
        call!(self, c"nvmlDeviceGetCount_v2"(&mut count => *mut c_uint)).map(|()| count)
    }

    pub fn device(&self, index: u32) -> Result<Device, Error> {
        let mut device = Device::default();
        call!(self, c"nvmlDeviceGetHandleByIndex_v2"(index => c_uint, &mut device => *mut Device)).map(|()| device)
    }

    pub fn uuid(&self, device: Device) -> Result<String, Error> {
        let (mut bytes, room) = ([0; TEXT_BYTES], TEXT_BYTES as c_uint);
        call!(self, c"nvmlDeviceGetUUID"(device => Device, bytes.as_mut_ptr().cast() => *mut c_char, room => c_uint))?;
        Ok(text(&bytes))
    }

    pub fn name(&self, device: Device) -> Result<String, Error> {
        let (mut bytes, room) = ([0; TEXT_BYTES], TEXT_BYTES as c_uint);
        call!(self, c"nvmlDeviceGetName"(device => Device, bytes.as_mut_ptr().cast() => *mut c_char, room => c_uint))?;
        Ok(text(&bytes))
    }

    pub fn memory(&self, device: Device) -> Result<Memory, Error> {
        let mut memory = Memory::default();
        call!(self, c"nvmlDeviceGetMemoryInfo"(device => Device, &mut memory => *mut Memory)).map(|()| memory)
    }

    pub fn busy_percent(&self, device: Device) -> Result<u8, Error> {
        let mut rates = [0; 2];
        call!(self, c"nvmlDeviceGetUtilizationRates"(device => Device, &mut rates => *mut [c_uint; 2]))?;
        Ok(rates[0].min(100) as u8)
    }

    pub fn uncorrected_errors(&self, device: Device) -> Result<u64, Error> {
        let mut count = 0;
        call!(self, c"nvmlDeviceGetTotalEccErrors"(
            device => Device, UNCORRECTED => c_uint, SINCE_THE_DRIVER_LOADED => c_uint, &mut count => *mut u64
        ))?;
        Ok(count)
    }

    pub fn has_failed_to_remap(&self, device: Device) -> Result<bool, Error> {
        let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
        call!(self, c"nvmlDeviceGetRemappedRows"(
            device => Device, &mut corrected => *mut c_uint, &mut uncorrected => *mut c_uint,
            &mut pending => *mut c_uint, &mut failed => *mut c_uint
        ))?;
        Ok(failed != 0)
    }

    pub fn event_set(&self) -> Result<EventSet, Error> {
        let mut set = EventSet(0);
        call!(self, c"nvmlEventSetCreate"(&mut set => *mut EventSet)).map(|()| set)
    }

    pub fn listen_for_xids(&self, device: Device, set: EventSet) -> Result<(), Error> {
        call!(self, c"nvmlDeviceRegisterEvents"(device => Device, XID_EVENT => u64, set => EventSet))
    }

    /// It does not wait.
    pub fn next_xid(&self, set: EventSet) -> Option<(Device, u64)> {
        let mut event = Event::default();
        call!(self, c"nvmlEventSetWait_v2"(set => EventSet, &mut event => *mut Event, 0 => c_uint)).ok()?;
        (event.kind == XID_EVENT).then_some((event.device, event.data))
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}
