//! From a posted job file to a stored job.

use std::{io, sync::Arc};

use axum::{
    Json,
    extract::Request as HttpRequest,
    http::{HeaderMap, StatusCode},
};
use muster_core::{Rejection, Reply, Request};
use muster_model::{
    FileId, JobSpec,
    job_file::{Each, JobDraft, JobFile},
    limits,
    records::Digest,
};
use muster_protocol::api;

use super::{Problem, Result, State, access::User, body, jobs};
use crate::{
    Parts,
    blocking::blocking,
    files::{Claim, Files, Kind},
};

const KEY_BYTES: usize = 256;

/// Submits a job
#[utoipa::path(
    post,
    path = "/v1/jobs",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 256)),
    request_body = super::openapi::files::JobFile,
    responses(
        (status = 201, body = api::Job),
        (status = 200, body = api::Job, description = "This token has sent this job with this key before"),
        (status = 409, description = "This token has used this key for another job"),
    )
)]
pub async fn submit(caller: User, parts: State, request: HttpRequest) -> Result<(StatusCode, Json<api::Job>)> {
    let request_key = request_key(&caller.name, request.headers())?;
    let bytes = body::whole(request, "the job file", limits::JOB_FILE).await?;
    let files = parts.files.clone();
    let (mut spec, claims) = blocking(move || read(&bytes, &files)).await?;
    if let Err(error) = parts.secrets.values(&spec.run.secrets) {
        blocking(move || drop(claims)).await;
        return Err(Problem::invalid(format!("secrets: {error}")));
    }
    Arc::make_mut(&mut spec).share = Some(caller.share).filter(|share| *share != 1);

    let submit = Request::Submit { spec: spec.clone(), request_key };
    let (status, id) = match with_claims(&parts, &caller.name, submit, claims).await? {
        Ok(Reply::Submitted(id)) => (StatusCode::CREATED, id),
        Ok(Reply::AlreadySubmitted(id)) => (StatusCode::OK, id),
        Ok(Reply::Done) => return Err(Problem::internal("the job was given no id")),
        // It is a job in `after` that is missing, not the thing that the URL names.
        Err(Rejection::NotFound(cause)) => return Err(Problem::invalid(cause)),
        Err(rejection) => return Err(rejection.into()),
    };

    let (job, stored) = jobs::read(&parts, id).await?;
    // The token may have been made again since, with another share.
    if status == StatusCode::OK && stored != (JobSpec { share: stored.share, ..JobSpec::clone(&spec) }) {
        return Err(Problem::conflict(format!(
            "this Idempotency-Key was used for job {id}, which differs; use a new key"
        )));
    }
    Ok((status, jobs::in_full(&parts, job, stored).await?))
}

/// In a task of its own, so that the files stay claimed until the commit even if the client hangs up.
pub async fn with_claims(
    parts: &Parts,
    by: &str,
    request: Request,
    claims: Vec<Claim>,
) -> Result<std::result::Result<Reply, Rejection>> {
    let (core, by) = (parts.core.clone(), by.to_owned());
    let reply = tokio::spawn(async move {
        let reply = core.request(&by, request).await;
        if !claims.is_empty() {
            let stored = matches!(reply, Ok(Ok(_)));
            blocking(move || claims.into_iter().filter(|_| stored).for_each(Claim::fulfil)).await;
        }
        reply
    });
    Ok(reply.await.map_err(Problem::internal)??)
}

/// Blocks.
pub fn claim_upload(files: &Arc<Files>, id: &FileId) -> Result<Claim> {
    let claim = files.claim(Kind::Upload, id);
    files.fetch(Kind::Upload, id).map_err(|error| missing("upload", id, &error))?;
    Ok(claim)
}

fn request_key(owner: &str, headers: &HeaderMap) -> Result<Option<Digest>> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=KEY_BYTES).contains(&key.len()) {
        return Err(Problem::invalid(format!("an Idempotency-Key has from 1 to {KEY_BYTES} bytes")));
    }
    Ok(Some(Digest(muster_trust::sha256(&[owner.as_bytes(), b"\0", key.as_bytes()].concat()))))
}

fn read(bytes: &[u8], files: &Arc<Files>) -> Result<(Arc<JobSpec>, Vec<Claim>)> {
    let parsed = JobDraft::parse("job.json", bytes).and_then(JobDraft::finish);
    let mut job = parsed.map_err(|error| Problem::bad_file(&error, error.is_too_large()))?;
    if job.upload.is_some() {
        return Err(Problem::invalid(
            r#"the server reads no path: POST a tar archive to /v1/uploads, and write "upload": {"archive": ID}"#,
        ));
    }
    let mut claims = Vec::new();
    if let Some(id) = &job.spec.run.upload {
        claims.push(claim_upload(files, id)?);
    }
    if let Some(id) = table_id(&mut job, files)? {
        claims.push(files.claim(Kind::Table, &id));
        let table = files.table(&id).map_err(|error| missing("table", &id, &error))?;
        job.bind_table(id, table.rows, &table.columns);
    }
    Ok((Arc::new(job.spec), claims))
}

fn table_id(job: &mut JobFile, files: &Files) -> Result<Option<FileId>> {
    match job.each.take() {
        None => Ok(job.spec.table.clone()),
        Some(Each::Rows { columns, rows }) => Ok(Some(files.add_table(columns, rows.into_iter().map(Ok))?.id)),
        Some(Each::Prefix(_)) => Err(Problem::invalid(
            r#"the server reads no store: list the objects, and write "each": [{"url": URL, "name": NAME}, ...]"#,
        )),
        Some(Each::Path(_)) => Err(Problem::invalid(
            r#"the server reads no path: POST the file to /v1/tables, and write "each": {"table": ID}"#,
        )),
    }
}

fn missing(what: &str, id: &FileId, error: &io::Error) -> Problem {
    if error.kind() == io::ErrorKind::NotFound {
        Problem::invalid(format!("the server has no {what} {id}; POST it to /v1/{what}s first"))
    } else {
        Problem::unreadable(&format!("the {what} {id}"), error)
    }
}
