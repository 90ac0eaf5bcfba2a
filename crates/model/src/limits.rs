//! Past one of these, the answer is a quick refusal that names it.

use crate::Size;

/// A job or pool file, also with its aliases expanded.
pub const JOB_FILE: Size = Size::mib(1);
pub const JOB_FILE_DEPTH: usize = 32;
/// Of each list in a pool file.
pub const POOL_ENTRIES: usize = 100;
pub const MACHINES_IN_A_POOL: u32 = 100_000;
/// Of one pool, with its ranges expanded.
pub const SSH_HOSTS: usize = 2000;
/// The `options` and `labels` of one shape.
pub const SHAPE_TEXT: Size = Size(16 << 10);
pub const TASKS_IN_A_JOB: u32 = 10_000_000;
pub const EACH_FILE: Size = Size::gib(1);
/// One row of an `each` file. Linux refuses a longer argument or variable.
pub const EACH_ROW: Size = Size(128 << 10);
pub const DEFAULT_UPLOAD: Size = Size::gib(1);
/// Of one task, or one member of a gang, where the server keeps it.
pub const DEFAULT_CHECKPOINT: Size = Size::gib(20);
pub const CHECKPOINT_FILES: usize = 100_000;
/// Standard output and standard error of one attempt, together.
pub const DEFAULT_OUTPUT: Size = Size::mib(100);
/// Output up to this size travels and commits with the result.
pub const INLINE_OUTPUT: Size = Size(4096);

/// After this many failures of one job in a row, a node starts no more of it.
pub const STREAK: usize = 8;
/// The weight of a token in the fair share.
pub const SHARE: u32 = 1000;
pub const GPUS_IN_A_NODE: u32 = 64;
pub const NODES_IN_A_GANG: u32 = 1024;
