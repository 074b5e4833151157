//! The static files of the web console, embedded in the binary. They contain no private data: the console loads all
//! data from the [API](crate::api).

use std::path::Path;

use axum::{Router, http::header, routing::get};
use include_dir::{Dir, DirEntry, include_dir};

use crate::access::Access;

/// Allows only the console's own scripts and styles, and media that they fetched as blobs. Trusted Types prevent any
/// string from being parsed as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

static CONSOLE_DIRECTORY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Returns the console's routes under `/`, behind the `Host` and `Origin` checks of `access`.
pub fn build_routes(access: &Access) -> Router {
    access.require_same_origin(add_directory(Router::new(), &CONSOLE_DIRECTORY))
}

fn add_directory(routes: Router, directory: &'static Dir<'static>) -> Router {
    directory.entries().iter().fold(routes, |routes, entry| match entry {
        DirEntry::Dir(subdirectory) => add_directory(routes, subdirectory),
        DirEntry::File(file) => {
            let Some(media_type) = get_media_type(file.path()) else { return routes };
            let headers = [
                (header::CONTENT_TYPE, media_type),
                (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "no-referrer"),
                (header::CACHE_CONTROL, "no-cache"),
            ];
            let url_path = format!("/{}", file.path().display());
            routes.route(url_path.trim_end_matches("index.html"), get((headers, file.contents())))
        }
    })
}

/// Returns `None` for development files such as `tsconfig.json` and `types.d.ts`, which are not served.
fn get_media_type(path: &Path) -> Option<&'static str> {
    match path.extension()?.to_str()? {
        "html" => Some("text/html; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
