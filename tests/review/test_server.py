def test_server_rejects_wrong_secret_host_or_origin(client):
    status_url, queue_url = f"{client.url}api/status", f"{client.url}api/queue"
    assert client.origin.startswith("http://127.0.0.1:")
    assert client.fetch_url(status_url)[0] == 200
    responses = [
        client.fetch_url(f"{client.origin}/"),
        client.fetch_url(f"{client.origin}/wrong/api/status"),
        client.fetch_url(status_url, Host="other.invalid"),
        client.fetch_url(status_url, Origin="http://other.invalid"),
        client.fetch_url(queue_url, {"kind": "blank"}, Origin="null"),
        client.fetch_url(queue_url, {"kind": "blank"}),
    ]
    assert {status for status, _ in responses} == {403}


def test_server_returns_404_for_files_other_than_page_assets(client):
    assert {client.fetch_url(client.url + name)[0] for name in ("t.csv", "..%2Fserver.py")} == {404}
