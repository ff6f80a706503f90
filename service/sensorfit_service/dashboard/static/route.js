// The address says what is on show, as #/network or #/network/node, so that a view can be shared.

/** Unlike decodeURIComponent, this takes a stray % as it stands. */
const decoded = (part = "") => new URLSearchParams(`part=${part.replace(/[+&]/g, encodeURIComponent)}`).get("part");

export function currentRoute() {
  const [, network, ...node] = location.hash.split("/");
  return { network: decoded(network) || null, node: decoded(node.join("/")) || null };
}

export const routeTo = (network, node) => `#/${network}${node ? `/${encodeURIComponent(node)}` : ""}`;
