"""The console as a browser without scripts would use it."""

import html
import re

import httpx2


class Visitor:
    def __init__(self, server, secret=None):
        self.server = server
        self.http = httpx2.Client(base_url=server.url, timeout=120, trust_env=False)
        if secret:
            assert self.sign_in(secret).status_code == 303

    def sign_in(self, secret, headers=None, **query):
        return self.http.post("/console/sign-in", data={"secret": secret}, params=query, headers=headers)

    def get(self, page="", /, **query):
        return self.http.get(f"/console{page}", params=query or None)

    def read(self, page="", /, **query):
        response = self.get(page, **query)
        assert response.status_code == 200, text_of(response)
        return text_of(response)

    def post(self, page, /, headers=None, **form):
        token = re.search(r'name="token" value="(\w+)"', self.get("/handoffs").text)[1]
        return self.http.post(f"/console{page}", data={"token": token} | form, headers=headers)


def text_of(response):
    inline = re.sub(r"</?(wbr|a|b|bdi)\b[^>]*>", "", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())


def field_of(response, name):
    """What a field holds, and the fault shown beside it."""
    value = re.search(rf'name="{re.escape(name)}" type="\w+" value="([^"]*)"', response.text)[1]
    fault = re.search(rf'id="about-{re.escape(name)}" class="fault">([^<]*)', response.text)
    return html.unescape(value), fault and html.unescape(fault[1])


def refused(agent, **options):
    """The handoff of a call that is too dear for a cap of a cent."""
    response = agent.chat("word " * 20_000, **options)
    assert response.status_code == 402, response.text
    return response.json()["error"]["handoff"]
