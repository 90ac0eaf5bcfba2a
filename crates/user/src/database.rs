//! The machine's accounts, through the C library, so that those of LDAP and the like count too.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int},
    io, mem, ptr,
};

use crate::User;

const ENTRY_BYTES: usize = 64 << 10;
/// The kernel's limit.
const MOST_GROUPS: usize = 65_536;

pub fn find(name: &str) -> io::Result<Option<User>> {
    let Ok(c_name) = CString::new(name) else { return Ok(None) };
    let mut buffer: Vec<c_char> = vec![0; ENTRY_BYTES];
    let mut found = ptr::null_mut();
    // SAFETY: `passwd` is plain data. The calls write only to it, to `found`, and to `buffer` within its length.
    let (code, entry) = unsafe {
        let mut entry: libc::passwd = mem::zeroed();
        let code = match name.parse() {
            Ok(uid) => libc::getpwuid_r(uid, &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found),
            Err(_) => libc::getpwnam_r(c_name.as_ptr(), &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found),
        };
        (code, entry)
    };
    match code {
        // To the kernel, an id of -1 means "leave it as it is".
        0 if !found.is_null() && entry.pw_uid != u32::MAX && entry.pw_gid != u32::MAX => {}
        0 | libc::ENOENT | libc::ESRCH => return Ok(None),
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    // SAFETY: each of the entry's texts is null, or ends in a NUL within `buffer`, which is still there.
    let text = |field: *mut c_char| if field.is_null() { c"" } else { unsafe { CStr::from_ptr(field) } };
    let owned = |field| text(field).to_string_lossy().into_owned();
    Ok(Some(User {
        name: owned(entry.pw_name),
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        groups: groups(text(entry.pw_name), entry.pw_gid)?,
        home: owned(entry.pw_dir),
    }))
}

fn groups(name: &CStr, primary: u32) -> io::Result<Vec<u32>> {
    let (mut groups, mut count) = (vec![0; MOST_GROUPS], MOST_GROUPS as c_int);
    // SAFETY: it writes no more than `count` ids.
    if unsafe { libc::getgrouplist(name.as_ptr(), primary, groups.as_mut_ptr(), &mut count) } < 0 {
        return Err(io::Error::other("its groups cannot be listed"));
    }
    Ok(groups[..count as usize].to_vec())
}
