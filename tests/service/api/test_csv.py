import csv
import io


def test_estimates_and_history_as_csv_match_the_json(server, client, name):
    network = client.create(name, {"kind": "diffusion", "features": ["pm", "=rh"], "shared": "all"})
    with network.stream() as stream:
        for i in range(30):
            stream.send('=HYPERLINK("x"), é', d=-i, x=[i, i % 3])
    (node,) = network.flush()["nodes"].values()

    reply = server.http.get(f"/v1/networks/{name}/estimates.csv")
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    (row,) = csv.DictReader(io.StringIO(reply.text))
    assert row["node"] == '\'=HYPERLINK("x"), é'
    assert [float(row["w_pm"]), float(row["w_=rh"])] == node["w"]
    assert (row["samples"], row["status"]) == ("30", node["status"])

    rows = list(csv.DictReader(io.StringIO(server.http.get(f"/v1/networks/{name}/history.csv").text)))
    history = network.history()
    assert [int(row["round"]) for row in rows] == history["round"]
    assert [float(row["mse"]) if row["mse"] else None for row in rows] == history["mse"]
