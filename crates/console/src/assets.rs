//! The static files in `web/`. They hold no data, so they need no token.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The content type and the text of what is at `path`.
pub(crate) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("../web/index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("../web/style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("../web/icon.svg")),
        "/address.js" => (SCRIPT, include_str!("../web/address.js")),
        "/api.js" => (SCRIPT, include_str!("../web/api.js")),
        "/app.js" => (SCRIPT, include_str!("../web/app.js")),
        "/charts.js" => (SCRIPT, include_str!("../web/charts.js")),
        "/dialog.js" => (SCRIPT, include_str!("../web/dialog.js")),
        "/dom.js" => (SCRIPT, include_str!("../web/dom.js")),
        "/drawer.js" => (SCRIPT, include_str!("../web/drawer.js")),
        "/feeds.js" => (SCRIPT, include_str!("../web/feeds.js")),
        "/format.js" => (SCRIPT, include_str!("../web/format.js")),
        "/handlers.js" => (SCRIPT, include_str!("../web/handlers.js")),
        "/jobs.js" => (SCRIPT, include_str!("../web/jobs.js")),
        "/list.js" => (SCRIPT, include_str!("../web/list.js")),
        "/offsets.js" => (SCRIPT, include_str!("../web/offsets.js")),
        "/overview.js" => (SCRIPT, include_str!("../web/overview.js")),
        "/problems.js" => (SCRIPT, include_str!("../web/problems.js")),
        "/rewind.js" => (SCRIPT, include_str!("../web/rewind.js")),
        _ => return None,
    })
}
