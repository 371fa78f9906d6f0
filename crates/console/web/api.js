// Requests to the JSON API.

const TOKEN = "fishweir-token";

export class Unauthorized extends Error {}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} token */
export function setToken(token) {
  // A header's value is a string of bytes.
  sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function send(path, request) {
  const headers = new Headers(request.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const reply = await fetch(path, { ...request, headers, signal: AbortSignal.timeout(20_000) }).catch(() => {
    throw new Error("The console does not answer, so what you see may be out of date.");
  });
  if (reply.status === 401) throw new Unauthorized("The token is not right.");
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

/**
 * @param {string} path
 * @param {Record<string, string>} [parameters]
 */
export function get(path, parameters = {}) {
  return send(`${path}?${new URLSearchParams(parameters)}`, {});
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body) {
  return send(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}
