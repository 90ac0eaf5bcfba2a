//! Counters on the rare branches. The simulator fails if one of them was never reached.

macro_rules! marks {
    ($($mark:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mark {
            $($mark),+
        }

        impl Mark {
            pub const ALL: &[Self] = &[$(Self::$mark),+];
        }
    };
}

marks! {
    OwnStall,
    FencedMessage,
    FencedHello,
    LinkReplaced,
    NameRefused,
    TwinRefused,
    NameTakenOver,
    RemovedNodeRefused,
    NodeLost,
    LostNodeReturned,
    NetworkSuspected,
    RebootProved,
    NeverStarted,
    PartialInventory,
    DamagedInventory,
    Stranded,
    StrandedGivenUp,
    LostAttemptRevived,
    YoungerCopyStopped,
    LateSuccessWon,
    LateFailureIgnored,
    SecondSuccessIgnored,
    RightPassedOn,
    RightDenied,
    RepeatedResult,
    RepeatedSubmit,
    KeeperDied,
    NodeFault,
    NodeKillerFailed,
    FailedRatherThanRerun,
    RecalledForIdleNode,
    RecalledForPriority,
    RecalledFromStalledQueue,
    RoomReserved,
    DependentCanceled,
    StaleRetry,
    Braked,
    BrakeLifted,
    ProbeFailed,
    GoodByRunning,
    SecondOpinion,
    OpinionVoided,
    CaseRefunded,
    CaseConvicted,
    ShortStreakContested,
    WaveContested,
    LastStretch,
    MostlyFails,
    JobPaused,
    JobHeld,
    HoldLifted,
    FailedForImage,
    NodeQuarantined,
    NodeRepaired,
    NodeCleared,
    NodeOnProbation,
    CheckFailed,
    PreparationFailed,
    AwaitedItsTurn,
    LaunchRepeated,
    LaunchRefused,
    Throttled,
    NeverJoined,
    DeleteRepeated,
    ListingContradicted,
    MachineGone,
    LeakClaimed,
    MachineRetired,
    LostMachineDeleted,
    Noticed,
    TrialMachine,
    MachineReplaced,
    OutOfBudget,
    GpuWithdrawn,
    GpuFault,
    Preempted,
    PreemptedForGang,
    GangReserved,
    GangCharged,
    GangRefunded,
    GangSpared,
    GangExcusedByCut,
    MemberReseated,
    StoppedEarly,
}

#[derive(Clone, Debug)]
pub struct Marks([u64; Mark::ALL.len()]);

impl Default for Marks {
    fn default() -> Self {
        Self([0; Mark::ALL.len()])
    }
}

impl Marks {
    pub fn hits(&self, mark: Mark) -> u64 {
        self.0[mark as usize]
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(hits, more)| *hits += more);
    }

    pub(crate) fn hit(&mut self, mark: Mark) {
        self.0[mark as usize] += 1;
    }
}
