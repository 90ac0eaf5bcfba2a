//! What the two fakes share: tokens, the vendor's description, and operations that end after their call.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use muster_testkit::{Value, json};
use reqwest::Url;

use crate::{
    clouds::{
        Fake,
        http::{Request, Response, Server},
        world::{Act, Call, World},
    },
    description::{Asked, Description},
};

pub const SECRET: &str = "s3cret +&=";
/// So that every listing of several machines has pages.
const PAGE: usize = 2;

pub trait Platform: Sized + 'static {
    const NO_CAPACITY: &str;
    const NO_QUOTA: &str;
    /// Of the map that holds a resource's tags.
    const TAGS: &str;

    fn description() -> Option<&'static Description>;
    /// For a part of the API that the description leaves out.
    fn is_undescribed(_path: &str) -> bool {
        false
    }
    fn env(world: &World, url: &str) -> Vec<(String, String)>;
    fn provider(url: &str) -> Value;
    fn bare_machine(name: &str) -> Value;
    fn error(status: u16, code: &str, message: &str) -> Response;
    fn throttle() -> Response;
    /// `None` for what is no launch, listing or delete.
    fn call_in(asked: &Asked) -> Option<Call>;
    fn answer(books: &mut Books, asked: &Asked, act: Act) -> Response;
    fn finish(books: &mut Books, world: &World, operation: &Operation);
    fn script_of(launch: &Value) -> String;
    fn switch_off(machine: &mut Value);
    /// Values of `request`, or of the whole `provider`, with the words of their refusal.
    fn misspellings() -> Vec<(Value, &'static str)>;
    fn wrong_settings() -> Vec<(Value, &'static str)>;
}

#[derive(Clone)]
pub struct Operation {
    pub machine: String,
    /// The body, unless it is a delete.
    pub launch: Option<Value>,
    pub key: String,
    pub act: Act,
    pub is_done: bool,
}

type Interjection = Box<dyn FnMut(&Asked) -> Option<Response> + Send>;

#[derive(Default)]
pub struct Books {
    pub url: String,
    pub machines: BTreeMap<String, Value>,
    /// What belongs to no machine, by collection and name.
    pub parts: BTreeMap<(String, String), Value>,
    pub operations: Vec<Operation>,
    /// No operation ends meanwhile.
    pub is_slow: bool,
    /// Each with its end.
    pub tokens: Vec<Instant>,
    pub token_seconds: u64,
    pub token_requests: Vec<Asked>,
    pub requests: Vec<Asked>,
    pub expired_uses: usize,
    /// Where the description was broken. A test fails if it leaves one here.
    pub complaints: Vec<String>,
    interjection: Option<Interjection>,
}

pub struct Desk<P> {
    server: Server,
    books: Arc<Mutex<Books>>,
    world: Arc<World>,
    platform: PhantomData<P>,
}

fn lock(books: &Mutex<Books>) -> MutexGuard<'_, Books> {
    books.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_apart(request: Request) -> Asked {
    let url = Url::parse(&format!("http://fake{}", request.target)).unwrap();
    let mut query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
    if request.header("content-type") == Some("application/x-www-form-urlencoded") {
        let form = Url::parse(&format!("form:?{}", String::from_utf8_lossy(&request.body))).unwrap();
        query.extend(form.query_pairs().into_owned());
    }
    let body = serde_json::from_slice(&request.body).unwrap_or_default();
    let Request { method, headers, .. } = request;
    Asked { method, path: url.path().to_owned(), query, headers, body, at: Instant::now() }
}

impl Books {
    pub fn begin(&mut self, machine: &str, launch: Option<&Value>, key: &str, act: Act) -> usize {
        let (machine, key) = (machine.to_owned(), key.to_owned());
        self.operations.push(Operation { machine, launch: launch.cloned(), key, act, is_done: false });
        self.operations.len() - 1
    }

    /// The entries after the name `after`, and the name that the next page follows.
    pub fn page(entries: impl Iterator<Item = Value>, after: Option<&String>) -> (Vec<Value>, Option<String>) {
        let mut page: Vec<_> = entries.filter(|it| it["name"].as_str() > after.map(String::as_str)).collect();
        let next = (page.len() > PAGE).then(|| page[PAGE - 1]["name"].as_str().unwrap().to_owned());
        page.truncate(PAGE);
        (page, next)
    }

    pub fn parts_in(&self, collection: &str) -> Vec<Value> {
        self.parts.iter().filter(|((own, _), _)| own == collection).map(|(_, part)| part.clone()).collect()
    }

    fn grant(&mut self, asked: Asked) -> Response {
        let is_wrong = asked.query.get("client_secret").is_some_and(|secret| secret != SECRET);
        self.token_requests.push(asked);
        if is_wrong {
            return Response::new(401, json!({"error": "invalid_client", "error_description": "The secret is wrong."}));
        }
        self.tokens.push(Instant::now() + Duration::from_secs(self.token_seconds));
        let token = format!("token-{}", self.tokens.len() - 1);
        Response::new(200, json!({"access_token": token, "token_type": "Bearer", "expires_in": self.token_seconds}))
    }

    fn admits(&mut self, asked: &Asked) -> bool {
        let number = asked.headers.get("authorization").and_then(|it| it.strip_prefix("Bearer token-")?.parse().ok());
        let end = number.and_then(|number: usize| self.tokens.get(number));
        let is_good = end.is_some_and(|end| asked.at < *end);
        self.expired_uses += usize::from(!is_good);
        is_good
    }

    fn advance<P: Platform>(&mut self, world: &World) {
        while let Some(due) = self.operations.iter_mut().find(|it| !it.is_done && !self.is_slow) {
            due.is_done = true;
            let due = due.clone();
            if due.launch.is_some() {
                P::finish(self, world, &due);
            } else {
                world.vms.end(&due.machine);
                self.machines.remove(&due.machine);
            }
        }
    }
}

fn serve<P: Platform>(shared: &Mutex<Books>, world: &World, asked: Asked) -> Option<Response> {
    let mut books = lock(shared);
    books.advance::<P>(world);
    books.requests.push(asked.clone());
    if let Some(response) = books.interjection.as_mut().and_then(|rule| rule(&asked)) {
        return Some(response);
    }
    if asked.path.ends_with("/token") {
        return Some(books.grant(asked));
    }
    if !books.admits(&asked) {
        return Some(P::error(401, "InvalidAuthenticationToken", "The token is not valid."));
    }
    let description = P::description().unwrap();
    let method = match (!P::is_undescribed(&asked.path)).then(|| description.judge(&asked)).transpose() {
        Ok(method) => method,
        Err(complaint) => {
            books.complaints.push(complaint.clone());
            return Some(P::error(400, "BadRequest", &complaint));
        }
    };
    drop(books);

    let act = P::call_in(&asked).map_or(Act::Obey, |call| world.decide(call));
    if act == Act::Fail {
        return Some(P::error(500, "InternalError", "Try again."));
    }
    let mut books = lock(shared);
    let response = P::answer(&mut books, &asked, act);
    if let (Some(method), 200..300, Ok(body)) = (method, response.status, serde_json::from_str(&response.body)) {
        books.complaints.extend(description.judge_answer(method, &body).err());
    }
    (act != Act::LoseReply).then_some(response)
}

impl<P: Platform> Desk<P> {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Its answer takes the place of the fake's own.
    pub fn interject(&self, rule: impl FnMut(&Asked) -> Option<Response> + Send + 'static) {
        self.books().interjection = Some(Box::new(rule));
    }

    pub fn last_launch(&self) -> Value {
        self.books().operations.iter().rev().find_map(|it| it.launch.clone()).unwrap()
    }
}

impl<P: Platform> Fake for Desk<P> {
    const NO_CAPACITY: &str = P::NO_CAPACITY;
    const NO_QUOTA: &str = P::NO_QUOTA;

    fn lack() -> Option<&'static str> {
        P::description().is_none().then_some("it needs the API descriptions that scripts/tools installs")
    }

    fn start(world: &Arc<World>) -> Self {
        let books = Arc::new(Mutex::new(Books { token_seconds: 3600, ..Books::default() }));
        let (shared, own) = (books.clone(), world.clone());
        let server = Server::start(move |request| serve::<P>(&shared, &own, take_apart(request)));
        lock(&books).url = server.url();
        Self { server, books, world: world.clone(), platform: PhantomData }
    }

    fn env(&self) -> Vec<(String, String)> {
        P::env(&self.world, &self.url())
    }

    fn provider(&self) -> Value {
        P::provider(&self.url())
    }

    fn machines(&self) -> Vec<String> {
        self.books().machines.keys().cloned().collect()
    }

    fn litter(&self) -> Vec<String> {
        self.books().parts.keys().map(|(_, name)| name.clone()).collect()
    }

    fn add_untagged(&self, name: &str) {
        self.books().machines.insert(name.to_owned(), P::bare_machine(name));
    }

    fn take_away(&self, name: &str) {
        self.world.vms.end(name);
        self.books().machines.remove(name);
    }
}

impl<P> Drop for Desk<P> {
    fn drop(&mut self) {
        let complaints = &lock(&self.books).complaints;
        assert!(complaints.is_empty() || thread::panicking(), "the API's description was broken: {complaints:?}");
    }
}
