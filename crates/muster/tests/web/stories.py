"""What a person does in the browser. Run as `stories.py MUSTER STORY ARGUMENT...`."""

import http.server
import json
import re
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000
# No name resolves, but for one that stands for a site that has pointed itself at the cluster.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*",
]


def muster(*words):
    return subprocess.run([sys.argv[1], *words], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def enter(page, *job):
    """Logs in as `muster ui` does, and gives the address of the overview."""
    address = muster("ui", *job, "--print")
    page.goto(address)
    expect(page.locator("main h1")).to_be_visible()
    assert "ticket" not in page.url
    return address.split("/ui/")[0] + "/ui/"


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def night(page, broken):
    enter(page)
    expect(page.locator("h1")).to_have_text("1 thing needs you")
    expect(card(page, "Needs you")).to_contain_text("Job 1 export failed")
    expect(card(page, "Muster is handling")).to_contain_text("Node a is quarantined")
    quarantine = card(page, "What broke, and what Muster did").locator("summary", has_text="Node a quarantined")
    expect(quarantine).to_contain_text("still open")

    page.route("**/v1/history?*", an_hour_later)
    expect(card(page, "Needs you")).to_contain_text("repairs has not helped")
    page.unroute_all(behavior="wait")

    link(page, "Node a is quarantined").click()
    expect(card(page, "Preparation and checks").get_by_role("row", name="check data")).to_contain_text("failing")
    expect(card(page, "History")).to_contain_text("is quarantined")
    expect(card(page, "GPUs").get_by_role("row")).to_have_count(2)
    link(page, "Preparation").click()
    expect(page.locator(".log")).not_to_contain_text('check "data"')
    expect(page.locator(".log")).to_contain_text("mounted it")

    link(page, "Overview").click()
    Path(broken).unlink()
    expect(quarantine).to_contain_text("ready again at")
    expect(card(page, "Muster is handling")).to_have_count(0)
    expect(card(page, "Nodes").locator(".legend")).to_contain_text(re.compile(r"ready\d"))

    card(page, "Needs you").get_by_role("link").click()
    expect(card(page, "Failures by cause")).to_contain_text("no-such: No such file")
    expect(link(page, "Task 3: failed")).to_be_visible()
    expect(card(page, "Attempts by node").locator(".stint")).to_have_count(4)
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    button(page, "Retry 1 task").click()
    expect(card(page, "Failures by cause")).to_contain_text("2×")


def an_hour_later(route):
    history = route.fetch().json()
    route.fulfill(json={**history, "now": (datetime.now(UTC) + timedelta(hours=1)).isoformat()})


def crowd(page):
    enter(page)
    yours = card(page, "Needs you")
    expect(yours).to_contain_text("Job 1 partly has 1 failed task of 3")
    expect(page.locator(".verdict")).to_contain_text("1 task succeeded; 1 attempt failed")
    expect(card(page, "Muster is handling")).to_contain_text("Node b is failing to prepare")

    for _ in range(5):
        muster("job", "hold", muster("submit", "--pool", "nowhere", "--", "true"))
    muster("submit", "--name", "sixth", "--gpus", "1", "--", "true")
    expect(yours).to_contain_text("Job 7 sixth has no node to run on")
    for _ in range(21):
        muster("submit", "--gpus", "1", "--", "true")
    expect(yours).to_contain_text("2 older jobs without a node")

    def with_a_session(route):
        events = route.fetch().json()
        route.fulfill(json=[{**event, "message": "vision opened a session"} for event in events])

    page.route("**/v1/events?limit=8", with_a_session)
    expect(card(page, "Latest events")).to_contain_text("vision opened a session")
    page.route("**/v1/history?*", an_hour_later)
    expect(yours).to_contain_text("Node b is failing to prepare · Half an hour of repairs has not helped")
    page.unroute_all(behavior="wait")


def five_hundred(page):
    def broken(route):
        [node] = route.fetch().json()
        since = (datetime.now(UTC) - timedelta(hours=8)).isoformat()
        node.update(state="quarantined", reason="its disk is gone", out_of_order_since=since)
        route.fulfill(json=[{**node, "name": f"n{number}"} for number in range(500)])

    page.route("**/v1/nodes?*", broken)
    enter(page)
    expect(card(page, "Muster is handling")).to_have_count(0)
    link(card(page, "Needs you"), "500 nodes are quarantined").click()
    pool = card(page, "Pool default")
    expect(pool.locator(".cell.quarantined")).to_have_count(500)
    expect(pool.locator(".cell").last).to_have_accessible_name("n499: quarantined, idle; its disk is gone")
    expect(pool).to_contain_text("And 490 more.")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.unroute_all(behavior="wait")


def diverged(page):
    home = enter(page, "1")
    expect(card(page, "Best trials").locator("tbody td:nth-child(2)")).to_have_text(["1", "NaN", "Infinity"])
    expect(card(page, "Best trials")).to_contain_text("2 trials diverged")
    legend = card(page, "Metric curves").locator(".legend li")
    expect(legend).to_have_text(["trial 01", "trial 1 (diverged)4", "trial 2 (diverged)4"])
    page.goto(home + "jobs/2")
    expect(legend).to_have_text(["trial 0 (diverged)4"])

    page.goto(home + "jobs/3")
    expect(card(page, "Progress")).to_contain_text(re.compile("19 of 20Time left–"))


def live(page, go):
    home = enter(page, "1")
    assert home.startswith("http://127.0.0.1:")
    expect(page.locator(".title .badge")).to_have_text("running")
    link(card(page, "Tasks"), "0").click()
    expect(page.locator(".log")).to_have_text("first line")
    page.evaluate("window.neverReloaded = true")
    watcher = page.context.new_page()
    with watcher.expect_request(re.compile("/v1/events.*wait_ms=")):
        watcher.goto(home)

    Path(go).touch()

    expect(page.locator(".title .badge")).to_have_text("succeeded")
    expect(page.locator(".row").last).to_have_text("last \ufffd")
    expect(page.locator(".row").last).to_be_in_viewport()
    expect(card(page, "Usage")).to_contain_text(re.compile(r"CPU time\d.*Peak memory[\d.,]+ [KM]iB"))
    assert page.evaluate("window.neverReloaded")
    page.route("**/logs/stdout?*", in_short_pages)
    with page.expect_download() as download:
        button(page, "Download").click()
    numbers = "".join(f"{number}\n" for number in range(1, 3001)).encode()
    assert download.value.path().read_bytes() == b"first line\n" + numbers + b"last \xff"
    page.unroute_all(behavior="wait")

    page.keyboard.press("/")
    page.keyboard.type("FIRST l")
    expect(page.locator(".row")).to_have_text(["first line"])
    assert page.url == home + "jobs/1/tasks/0?q=FIRST+l"
    page.reload()
    expect(page.locator("mark")).to_have_text("first l")
    page.go_back()
    expect(page).to_have_title(re.compile("^succeeded · Job 1"))

    # The cluster leaves after 2 s with no job and no client, so only the pages have kept it for these polls.
    for _ in range(3):
        with watcher.expect_response(re.compile("/v1/status")) as answer:
            pass
        assert answer.value.ok


def in_short_pages(route):
    """As a server answers whose output lies in many small segments, and whose task prints on and on."""
    answer = route.fetch()
    headers = {"muster-complete": "false", "muster-length": answer.headers["muster-length"]}
    route.fulfill(body=answer.body()[:5000] or b"more", headers=headers)


def hostile(page, text):
    home = enter(page)
    shown = {
        "": "Needs you",
        "jobs": None,
        "jobs/1": "Failures by cause",
        "jobs/1/tasks/0": "Log",
        "events": None,
    }
    page.set_viewport_size({"width": 360, "height": 700})
    for address in [*shown, "nodes", "nodes/a", "pools/default", "nodes/%3Cimg%20src=x%3E", "jobs/9", "nothing"]:
        page.goto(home + address)
        expect(page.locator("main h1")).to_be_visible()
        if address in shown:
            expect(card(page, shown[address]) if shown[address] else page.locator("main")).to_contain_text(text[:40])
        assert page.locator("main img, main script").count() == 0, address
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{address} is too wide"
    expect(page.locator("h1")).to_have_text("Not found")

    page.goto(home + "jobs/1")
    best = card(page, "Best trials").locator("tbody td:first-child")
    expect(best).to_have_text(["2", "1", "0"])
    expect(card(page, "Metric curves").locator(".legend li")).to_have_text(["trial 23", "trial 15", "trial 07"])
    link(page, "Highest").click()
    expect(best).to_have_text(["0", "1", "2"])
    shapes = page.locator(".cell").evaluate_all("all => all.map(it => getComputedStyle(it, '::after').clipPath)")
    assert shapes[0] != shapes[1] == shapes[2], "a failed task differs only by its colour"

    light, dark = "rgb(244, 245, 247)", "rgb(14, 17, 22)"
    expect(page.locator("html")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", dark)
    button(page, "Switch theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", light)


def keyboard(page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"the Tab key does not reach {target}")

    # A file and the login are dropped once, as at a change of the network.
    page.route("**/assets/dom.js", lambda route: route.abort(), times=1)
    page.route("**/v1/sessions", lambda route: route.abort(), times=1)
    home = enter(page)
    tab_to(card(page, "Needs you").get_by_role("link", name="has no node to run on"))
    page.keyboard.press("Enter")
    expect(page.locator(".cell")).to_have_count(1000)
    tab_to(page.locator(".cell").first)
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(":focus")).to_have_accessible_name("Tasks 998,001 to 999,000: 1,000 pending")
    muster("job", "hold", "1")
    expect(page.locator(".title .badge")).to_have_text("held")
    page.keyboard.press("Enter")
    expect(link(page, "Task 998001: pending")).to_be_focused()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page).to_have_url(home + "jobs/1/tasks/998002")

    page.goto(home + "jobs/1")
    tab_to(button(page, "Cancel"))
    page.keyboard.press("Enter")
    expect(button(page, "Go back")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Cancel")).to_be_focused()
    assert json.loads(muster("job", "show", "1", "--json"))["state"] == "held"
    page.keyboard.press("Enter")
    tab_to(button(page, "Cancel the job"))
    page.keyboard.press("Enter")
    expect(link(page, "Tasks 1 to 1,000: 1,000 canceled")).to_be_visible()


def roles(page):
    def log_in(token):
        page.get_by_label("Token").fill(token)
        button(page, "Log in").click()

    def offers(address, buttons):
        page.goto(home + address)
        expect(page.locator(".title .badge")).to_be_visible()
        expect(page.locator(".heading button")).to_have_text(buttons)

    tokens = {role: muster("token", "create", f"a-{role}", "--role", role) for role in ["viewer", "user"]}
    Path("user.token").write_text(tokens["user"])
    muster("submit", "--pool", "nowhere", "--", "true")
    muster("submit", "--pool", "nowhere", "--token-file", "user.token", "--", "true")
    home = enter(page)
    offers("nodes/a", ["Drain"])
    button(page, "Drain").click()
    expect(page.locator(".title .badge")).to_have_text("drained")
    button(page, "Resume").click()
    expect(page.locator(".title .badge")).to_have_text("ready")
    button(page, "Log out").click()

    log_in("pässword")
    expect(page.get_by_role("alert")).to_contain_text("not a Muster token")
    log_in(tokens["viewer"])
    expect(page.locator("h1")).to_have_text("a")
    offers("jobs/2", [])
    assert "muster1_" not in page.evaluate("JSON.stringify(localStorage)") and not page.context.cookies()
    assert page.evaluate(POST, [home.replace("/ui/", "/v1/jobs/2/hold"), session(page)]) == 403
    muster("token", "revoke", "a-viewer")
    expect(page.get_by_role("alert")).to_contain_text("revoked")

    log_in(tokens["user"])
    button(page, "Hold").click()
    expect(page.locator(".title .badge")).to_have_text("held")
    button(page, "Resume").click()
    expect(page.locator(".title .badge")).to_have_text("pending")
    offers("jobs/1", [])
    offers("nodes/a", [])


POST = """([address, session]) => fetch(address, {method: "POST", headers: {Authorization: `Bearer ${session}`}})
    .then(answer => answer.status, () => "blocked")"""


def session(page):
    return page.evaluate("localStorage.session")


class Elsewhere(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<form method=post><button>Go</button></form>")


def other_site(page):
    home = enter(page)
    secret, cancel = session(page), home.replace("/ui/", "/v1/jobs/1/cancel")
    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    elsewhere = f"http://127.0.0.1:{site.server_port}/"

    # In a tab of its own, as a breach of the policy in the first fails the story.
    tab = page.context.new_page()
    tab.goto(home)
    assert tab.evaluate("() => { try { document.body.innerHTML = '<b>' } catch { return 'refused' } }") == "refused"
    assert (
        tab.evaluate("it => fetch(it, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')", elsewhere) == "refused"
    )

    tab.goto(elsewhere)
    assert tab.evaluate(POST, [cancel, secret]) == "blocked"
    with tab.expect_console_message(lambda message: "frame-ancestors" in message.text):
        tab.evaluate("src => document.body.append(Object.assign(document.createElement('iframe'), {src}))", home)
    tab.evaluate("action => { document.forms[0].action = action }", cancel)
    with tab.expect_response(cancel) as answer:
        button(tab, "Go").click()
    assert answer.value.status == 403
    headers = {"Authorization": f"Bearer {secret}", "Origin": elsewhere.rstrip("/")}
    assert tab.request.post(cancel, headers=headers).status == 403
    assert tab.goto(f"http://rebound.test:{urlsplit(home).port}/ui/").status == 403

    address = muster("ui", "--print")
    tab.goto(address)
    expect(tab.locator(".verdict")).to_be_visible()
    stranger = page.context.browser.new_page()
    stranger.goto(address)
    expect(stranger.get_by_role("alert")).to_contain_text("has been used")


def main():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        context = browser.new_context(ignore_https_errors=True, color_scheme="light")
        context.set_default_timeout(PATIENCE_MS)
        page, faults, hosts = context.new_page(), [], set()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        context.on("requestfailed", lambda request: print(request.failure, request.url, file=sys.stderr))
        # A refusal by the API is logged too, and the stories ask for those.
        page.on("console", lambda it: "Failed to load resource" in it.text or faults.append(it.text))
        try:
            globals()[sys.argv[2]](page, *sys.argv[3:])
        except Exception:
            print(page.url, page.locator("body").inner_text()[:1500], faults, sep="\n")
            raise
        assert not faults, faults
        assert len(hosts - {""}) == 1, hosts


main()
