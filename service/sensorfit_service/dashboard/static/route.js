// The address says what is on show, as #/network or #/network/node, so that a view can be shared.

export function currentRoute() {
  const [, network, node] = location.hash.split("/");
  return { network: network || null, node: new URLSearchParams(`node=${node ?? ""}`).get("node") || null };
}

export const routeTo = (network, node) => `#/${network}${node ? `/${encodeURIComponent(node)}` : ""}`;
