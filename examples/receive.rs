//! Listens as an HTTP Event Collector, and sends itself one request. It needs the feature `receivers`.

use std::error::Error;
use std::io::{self, Write};
use std::net::TcpStream;

use fishweir::receivers::{Protocol, Receiver, Secret, Token};
use fishweir::{Pipeline, sink};

fn main() -> Result<(), Box<dyn Error>> {
    let state = tempfile::tempdir()?;
    // A real program would read it with `SecretSource`.
    let mut token = Token::new("shop", Secret::new("example-token")?);
    token.index = Some("orders".to_owned());
    let receiver = Receiver::new(Protocol::Hec, "127.0.0.1:0").token(token);
    let address = receiver.local_address();
    let pipeline = Pipeline::builder(state.path())
        .source(receiver)
        .sink(sink::from_fn(|batch| {
            batch.events().for_each(|event| println!("{}: {}", event.metadata().index, event.text()));
            Ok(())
        }))
        .spawn()?;

    let body = r#"{"event":"order placed"}{"event":{"order":7,"state":"paid"}}"#;
    let mut sender = TcpStream::connect(address.get().ok_or("it is not listening")?)?;
    write!(
        sender,
        "POST /services/collector HTTP/1.0\r\nAuthorization: Splunk example-token\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    // The answer comes once the events are synced to disk.
    println!("{}", io::read_to_string(sender)?.lines().last().unwrap_or_default());

    println!("{} events received", pipeline.shutdown()?.events);
    Ok(())
}
