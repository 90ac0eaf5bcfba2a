// Not a module, so that it runs before the first paint, and before another file can fail.

try {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
} catch {
  // Without storage, the system's theme holds.
}

// Chromium drops its requests whenever the machine's network changes, as it does at each start of a container.
addEventListener(
  "error",
  ({ target }) => {
    const tries = history.state?.tries ?? 0;
    if (!target.matches?.("script, link[rel=stylesheet]") || tries >= 20) return;
    history.replaceState({ tries: tries + 1 }, "");
    setTimeout(() => location.reload(), 1000);
  },
  true,
);
