//! The accept loop of every server in this crate.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// Listens on a free port of the loopback interface until the process ends, and returns that port.
///
/// Each connection is served on a thread of its own. What `serve` returns is ignored, since a client may
/// disconnect at any point.
pub(crate) fn listen<T>(serve: impl Fn(TcpStream) -> T + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || drop(stream.set_nodelay(true).map(|()| serve(stream))));
        }
    });
    port
}
