//! Stack traces that are joined with no pattern.

use super::*;

const TRACES: &[&str] = &[
    "Exception in thread \"main\" java.lang.IllegalStateException: two\nlines\n\tat a.B.c(B.java:1)\n\
     \tSuppressed: java.io.IOException\n\t\tat a.B.d(B.java:2)\nCaused by: a.Bad: x\n\tat a.B.e(Native Method)\n\t... 3 more",
    "2026-12-30 10:15:02 ERROR no order\njava.lang.NullPointerException\n\tat a.B.c(B.java:1)",
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    f()\nKeyError: 'a'\n\n\
     During handling of the above exception, another exception occurred:\n\nTraceback (most recent call last):\n  \
     File \"a.py\", line 3, in <module>\nsocket.timeout: timed out",
    "ERROR:root:no order\nTraceback (most recent call last):\n  File \"a.py\", line 1, in f\nKeyboardInterrupt",
    "panic: runtime error: invalid memory address\n[signal SIGSEGV: segmentation violation]\n\ngoroutine 1 [running]:\n\
     main.(*T).f(0x0, {0x1, 0x2})\n\t/app/main.go:8 +0x1d\ncreated by main.main in goroutine 1\n\t/app/main.go:3 +0x2\n\n\
     goroutine 7 [chan receive]:\nmain.g()\n\t/app/main.go:9\nexit status 2",
    "2026/12/30 10:15:02 http: panic serving 192.0.2.1:80: boom\ngoroutine 5 [running]:\nnet/http.serve()\n\t/go/server.go:1 +0x1",
    "2026-12-30T10:15:02Z\tERROR\tno order\nmain.f\n\t/app/main.go:8\nruntime.main\n\t/go/proc.go:250",
    "Unhandled exception. System.InvalidOperationException: outer\n ---> System.IO.IOException: inner\n   at A.B() in /a/B.cs:line 1\n   \
     --- End of inner exception stack trace ---\n   at A.C()\n--- End of stack trace from previous location ---\n   at A.Main()",
    "a.rb:2:in 'Integer#/': divided by 0 (ZeroDivisionError)\n\tfrom a.rb:2:in 'Object#f'\n\tfrom a.rb:5:in '<main>'",
    "E, [2026-12-30T10:15:02 #7] ERROR -- : boom (RuntimeError)\napp/a.rb:2:in `f'\napp/a.rb:5:in `<main>'",
    "/app/a.js:2\n  throw e;\n  ^\n\nError: ENOENT: no such file\n    at f (/app/a.js:2:9)\n    at node:internal/main:28:49 {\n  \
     code: 'ENOENT'\n}\n\nNode.js v22.1.0",
    "TypeError [ERR_INVALID_ARG_TYPE]: no\n    at f (/app/a.js:2:9)",
    "thread 'main' panicked at src/main.rs:2:5:\nassertion failed\n  left: 1\n right: 2\nstack backtrace:\n   0: a::main\n             \
     at ./src/main.rs:2:5\nnote: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.",
    "thread 'main' (7) panicked at src/main.rs:2:5:\ntwo\nlines\nnote: run with `RUST_BACKTRACE=1` environment variable",
];

const OTHERS: &[&str] =
    &["listening on 8080", "2026-12-30 10:15:03 INFO up", "INFO: up", r#"{"msg":"up"}"#, "done.txt"];

#[test]
fn each_trace_is_one_event_whatever_comes_before_and_after_it() {
    for trace in TRACES {
        let sequels = TRACES.iter().map(|next| vec![*trace, next]);
        for events in OTHERS.iter().map(|other| vec![*other, trace, other, other]).chain(sequels) {
            let text = events.join("\n") + "\n";
            let stream = read_as_written(multiline(EventStart::Auto), &text.replace('\n', "\r\n"));
            assert_eq!(stream.events(), events);
        }
    }
}

#[test]
fn lines_that_only_resemble_a_trace_stay_apart() {
    let lines = [
        "ERROR no config",
        "Error: no such file",
        "retrying",
        "  with 3 workers",
        "  at noon",
        "panic: at the disco",
        "ok",
    ];
    assert_eq!(read(multiline(EventStart::Auto), lines.join("\n") + "\n").events(), lines);
}

#[test]
fn joining_by_indent_keeps_the_end_of_a_python_traceback() {
    let stream = read(multiline(EventStart::Indent), format!("{}\nValueError: next\n", TRACES[2]));
    assert_eq!(stream.events(), [TRACES[2], "ValueError: next"]);
}

#[test]
fn a_python_message_goes_on_to_the_loggers_next_stamp() {
    let up = "2026-12-30 10:15:01 INFO up";
    let trace = "2026-12-30 10:15:02 ERROR no order\nTraceback (most recent call last):\n  File \"a.py\", line 1, in f\n\
                 db.IntegrityError: duplicate key\nDETAIL:  Key (id)=(7) exists.\n\n[SQL: INSERT INTO orders]";
    let events = [up, up, up, trace, up, "printed"];
    assert_eq!(read_as_written(multiline(EventStart::Auto), &(events.join("\n") + "\n")).events(), events);

    let text = [up, up, up, trace].join("\n") + &"\nprinted".repeat(40) + "\n";
    assert_eq!(read(multiline(EventStart::Auto), text).seen.len(), 4 + 10);
}
