//! SIGHUP.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::site::{Running, Site, eventually};

struct Service {
    site: Site,
    running: Running,
}

impl Service {
    fn start(site: Site, config: &str) -> Self {
        fs::write(site.path("c.toml"), config).unwrap();
        let running = site.start("run --config c.toml");
        eventually(|| site.read("stderr").contains("following"));
        Self { site, running }
    }

    /// Returns the line that says how it went.
    fn reload(&self, config: &str) -> String {
        let outcomes = || {
            let said = self.site.read("stderr");
            said.lines().filter(|line| line.contains("reloaded")).map(str::to_owned).collect::<Vec<_>>()
        };
        let before = outcomes().len();
        fs::write(self.site.path("c.toml"), config).unwrap();
        self.running.signal(Signal::HUP);
        eventually(|| outcomes().len() > before);
        outcomes().remove(before)
    }

    fn stop(mut self) -> Site {
        self.running.signal(Signal::TERM);
        assert!(self.running.wait().success(), "{}", self.site.read("stderr"));
        self.site
    }

    /// Its threads and its descriptors, once a line has come all the way and so all of them are in use.
    fn holdings(&self, mark: &str) -> [usize; 2] {
        self.site.append("logs/marks.log", format!("{mark}\n"));
        eventually(|| fs::read_to_string(self.site.path("out.log")).is_ok_and(|out| out.contains(mark)));
        ["task", "fd"]
            .map(|kind| fs::read_dir(format!("/proc/{}/{kind}", self.running.0.id())).unwrap().count())
    }
}

const RELOADED: &str = "fishweir: reloaded";

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

fn request(address: SocketAddr, line: &str, authorization: &str, body: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let head = format!("{line} HTTP/1.0\r\nHost: localhost\r\nAuthorization: {authorization}\r\n");
    stream.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    // A receiver that is being replaced may reset a connection on which it has yet to read a request.
    let _ = stream.read_to_string(&mut answer);
    answer.split(' ').nth(1).unwrap_or_default().to_owned()
}

#[test]
fn good_and_bad_reloads_under_load_lose_repeat_and_leak_nothing() {
    let (tcp, udp, hec) = (free_address(), free_address(), free_address());
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.append("token", "sesame");
    // The receivers over UDP and HTTP change each time, and the one over TCP does not.
    let config = |round: usize| {
        format!(
            "destination = {{ url = 'file:out.log' }}\nsource = [{{ paths = 'logs', index = 'i{round}' }}, \
             {{ paths = '-' }}, {{ url = 'syslog+tcp://{tcp}' }}, {{ url = 'syslog+udp://{udp}', index = 'i{round}' }}, \
             {{ url = 'hec://{hec}', token = {{ file = 'token' }}, index = 'i{round}' }},\n]"
        )
    };
    let clash = format!("{{ url = 's2s://{}' }}]", taken.local_addr().unwrap());
    let mut service = Service::start(site, &config(0));
    let (mut stdin, mut stream) = (service.running.0.stdin.take().unwrap(), TcpStream::connect(tcp).unwrap());
    let (datagrams, is_over) = (UdpSocket::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
    let mut sent = Vec::new();
    let mut early = [0; 2];
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..5000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let mut line = |kind| {
                    sent.push(format!("{kind} {number}"));
                    format!("{kind} {number}\n")
                };
                service.site.append("logs/app.log", line("file"));
                stdin.write_all(line("stdin").as_bytes()).unwrap();
                stream.write_all(line("tcp").as_bytes()).unwrap();
                datagrams.send_to(line("udp").as_bytes(), udp).unwrap();
                if number % 20 == 0 {
                    let status = request(hec, "POST /services/collector/raw", "Splunk sesame", &line("hec"));
                    // As with any server that restarts, a request that has no answer was not taken.
                    if status != "200" {
                        sent.pop();
                    }
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        for round in 1..=6 {
            assert_eq!(service.reload(&config(round)), RELOADED);
            let refusal = service.reload(&config(round + 100).replace("\n]", &clash));
            assert!(
                refusal.contains("the old config stays") && refusal.contains("cannot listen"),
                "{refusal}"
            );
            if round == 1 {
                early = service.holdings("early mark");
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    // A leak of one a reload would add ten.
    let late = service.holdings("late mark");
    assert!(late.iter().zip(early).all(|(&late, early)| late <= early + 5), "{early:?}, then {late:?}");
    sent.extend(["early mark", "late mark"].map(String::from));
    eventually(|| service.site.read("out.log").lines().count() >= sent.len());

    let site = service.stop();
    let out = site.read("out.log");
    let mut delivered: Vec<_> = out.lines().collect();
    delivered.sort_unstable();
    sent.sort_unstable();
    assert_eq!(delivered, sent);
}

#[test]
fn a_bad_config_is_refused_and_the_old_one_goes_on() {
    let site = Site::new();
    site.append("plain", "");
    let old = "[[source]]\npaths = 'logs'\n";
    let service = Service::start(site, old);
    for (config, cause) in [
        (format!("{old}colour = 1"), "c.toml:3: unknown key"),
        (format!("state = 'other'\n{old}"), "takes a restart"),
        (format!("{old}[[source]]\npaths = '-'"), "takes a restart"),
        (format!("{old}[[destination]]\nurl = 'file:plain/out'"), "cannot be made"),
    ] {
        let refusal = service.reload(&config);
        assert!(refusal.contains("the old config stays") && refusal.contains(cause), "{refusal}");
    }
    service.site.append("logs/app.log", "pin 1234\n");
    service.site.wait_stored("pin 1234\n");
    assert_eq!(service.reload(&format!("{old}redact = '\\d+'")), RELOADED);
    service.site.append("logs/app.log", "pin 5678\n");
    service.site.wait_stored("pin 1234\npin [REDACTED]\n");
    assert!(service.stop().read("stderr").contains("Read 2 events"));
}

#[test]
fn a_reload_takes_up_new_secrets_and_moves_the_console() {
    let (site, hec, first, second) = (Site::new(), free_address(), free_address(), free_address());
    site.append("token", "old");
    let config = |console| {
        let token = "token = { file = 'token' }";
        format!("[[source]]\nurl = 'hec://{hec}'\n{token}\n[console]\naddress = '{console}'\n{token}")
    };
    let service = Service::start(site, &config(first));
    fs::write(service.site.path("token"), "new").unwrap();
    assert_eq!(service.reload(&config(second)), RELOADED);
    let post = |token| request(hec, "POST /services/collector/raw", token, "a");
    assert_eq!([post("Splunk old"), post("Splunk new")], ["403", "200"]);
    assert!(TcpStream::connect(first).is_err());

    assert!(service.reload(&config(hec)).contains("the console cannot listen"));
    assert_eq!(
        ["Bearer old", "Bearer new"].map(|it| request(second, "GET /metrics", it, "")),
        ["401", "200"]
    );
    service.stop();
}

#[test]
fn a_taken_port_is_refused_even_if_the_old_secret_file_has_gone() {
    let (site, address, taken) = (Site::new(), free_address(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.append("old", "sesame");
    let config = |address, file| format!("[[source]]\nurl = 'hec://{address}'\ntoken.file = '{file}'");
    let service = Service::start(site, &config(address, "old"));
    fs::rename(service.site.path("old"), service.site.path("new")).unwrap();
    let refusal = service.reload(&config(taken.local_addr().unwrap(), "new"));
    assert!(refusal.contains("the old config stays") && refusal.contains("cannot listen"), "{refusal}");
    assert_eq!(request(address, "POST /services/collector/raw", "Splunk sesame", "a"), "200");
    assert_eq!(service.reload(&config(address, "new")), RELOADED);
    service.stop();
}

#[test]
fn a_config_whose_token_the_server_refuses_gives_way_to_the_old_one() {
    let (server, address) = (Site::new(), free_address());
    server.append("token", "right");
    let server =
        Service::start(server, &format!("[[source]]\nurl = 'hec://{address}'\ntoken.file = 'token'"));
    let site = Site::new();
    ["right", "wrong"].into_iter().for_each(|token| site.append(token, token));
    let config = |token| {
        format!("source.paths = '-'\ndestination = {{ url = 'hec://{address}', token.file = '{token}' }}")
    };
    let mut service = Service::start(site, &config("right"));
    let mut stdin = service.running.0.stdin.take().unwrap();
    // The second must not make the first the only way back.
    for _ in 0..2 {
        assert_eq!(service.reload(&config("wrong")), RELOADED);
    }
    stdin.write_all(b"first\n").unwrap();
    eventually(|| service.site.read("stderr").matches("the old config stays").count() == 2);
    stdin.write_all(b"second\n").unwrap();
    server.site.wait_stored("first\nsecond\n");
    service.stop();
}
