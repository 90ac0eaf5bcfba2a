use muster_model::job_file::JobDraft;
use serde_json::json;

use super::*;

#[test]
fn secrets_are_told_from_what_only_looks_like_one() {
    for command in [
        "docker run --env=API_TOKEN=hush x",
        "export AWS_SECRET_ACCESS_KEY='hush hush'; ls",
        "tool --password hush",
        "export HF_TOKEN=${HF_TOKEN:-hush4}",
        "export HF_TOKEN=\"${A:-${B-hush}}\"",
        ": ${DB_PASSWORD:=hush}",
        "AWS_SECRET_ACCESS_KEY=/hush.4/x+Y tool",
        "tool --storage-key hush --wandb_key=hush4f0 DB_PASS=hush",
        "PGPASSWORD=hush HFTOKEN=hush tool",
        "docker login -u ada -p hush example.com",
        "echo hush | docker login --password-stdin",
        "git clone https://ada:hush@example.com/a.git",
        "curl -H 'Authorization: Bearer hushhush' example.com",
        "curl -u ada:hush example.com",
        "aws configure set aws_secret_access_key hush",
        "mount -t cifs -o user=a,password=hush //example.com/a /a",
        "echo 'accountKey hush' > fuse.cfg",
        r#"echo "export DB_PASSWORD=\"hush\"" >> .bashrc"#,
        r#"tool '{"apiKey": "hush"}'"#,
    ] {
        assert!(!secrets::hide(command).contains("hush"), "{command}");
    }
    for command in [
        "export HF_TOKEN=$(cat token) KEY_FILE=a TOKENIZERS_PARALLELISM=false",
        "train --max_tokens 100 --tokenizer gpt2 --password \"$PASSWORD\" --eos_token x",
        "export GOOGLE_APPLICATION_CREDENTIALS=/etc/key.json; mkdir -p a",
        "train --target_key=label --partition-key=date pass=2 --max_token 512",
        "HF_TOKEN=${HF_TOKEN:-} A_TOKEN=${B:-$C} B_TOKEN=${B:?unset} C_TOKEN=/run/secrets/c",
        "gcloud secrets versions access latest --secret=HF_TOKEN",
    ] {
        assert_eq!(secrets::hide(command), command);
    }
}

#[test]
fn any_text_reads_back_from_a_written_file() {
    let texts = [
        "null",
        "~",
        "",
        " a",
        "a: b #c",
        "- x",
        "'\"\\",
        "a\n b\n\n",
        "a\nb",
        "a\r\x1b\u{85}\u{2028}",
        "{{x}}",
        "*",
        "[a,b]",
        "a\n#b\n",
    ];
    for text in texts {
        let mut draft = Draft::new(Kind::Job, text);
        draft.note(format!("{text}\rname: x"));
        draft.set("command", Yaml::list(["echo", text]));
        draft.set_env([("A".to_owned(), text.to_owned())]);
        let file = draft.write(&[Setting::left(text, 1, text, text)]);
        let job = JobDraft::parse(&file.name, file.text.as_bytes()).unwrap().finish().unwrap();
        let read = muster_model::job_file::to_json(&job.spec);
        assert_eq!(json!([read["command"][1], read["env"]["A"]]), json!([text, text]), "{}", file.text);
    }
}
