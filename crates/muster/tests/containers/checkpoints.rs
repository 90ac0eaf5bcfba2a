//! The checkpoint folder in a container.

use muster_testkit::Signal;

use crate::yard::Yard;

#[test]
fn an_images_user_resumes_from_its_last_whole_save() {
    require_docker!();
    let yard = Yard::new(&[]);
    let noticed = yard.join("a", 1);
    let image = yard.image("user", &["USER 1234"]);
    let script = r#"cd "$MUSTER_CHECKPOINT_DIR"; case $MUSTER_ATTEMPT in
        1) mkdir step; echo one > step/state; ln -s "$PWD/step" latest; exit 1;;
        2) echo two >> latest/state; exit 1;;
        3) exec 3> step/state; echo writing; while :; do sleep 1; done;;
        *) echo $PWD; cat latest/state;; esac"#;
    let job = yard.submit_in(&image, &["--retries", "2"], script);
    yard.wait_for_words(&["logs", &job], "writing");

    noticed.signal(Signal::USR1);
    yard.join("b", 1);

    yard.wait(&job).success();
    assert_eq!(yard.outcomes(&job), [["failed", "failed", "preempted", "succeeded"]]);
    assert_eq!(yard.logs(&job, 0).text(), "/muster/checkpoint\none\ntwo\n");
}
