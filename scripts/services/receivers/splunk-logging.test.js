// Sends a batch with Splunk's own client to 127.0.0.1, at the port given, and checks the answers.
"use strict";

const assert = require("node:assert");
const { Logger } = require("splunk-logging");

function sendBatch(token, check) {
  const logger = new Logger({ token, url: `http://127.0.0.1:${process.argv[2]}`, maxBatchCount: 0 });
  logger.error = () => {};
  const metadata = { time: 1772532902.25, host: "web1", source: "shop", sourcetype: "orders", index: "sales" };
  for (let order = 0; order < 20; order += 1) {
    logger.send({ message: { order }, metadata });
  }
  logger.flush((error, _response, body) => {
    assert.ifError(error);
    check(body);
  });
}

sendBatch(process.env.FISHWEIR_TOKEN, (body) => assert.deepStrictEqual(body, { text: "Success", code: 0 }));
sendBatch("unknown", (body) => assert.deepStrictEqual(body, { text: "Invalid token", code: 4 }));
