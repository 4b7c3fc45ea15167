"""Notifiers, and deilebot's tools."""

import pytest

from deile.testing import Say, call

HOSTILE = "<!channel> @everyone <b>hi</b> ``` **bold**"
IDS = {"channel_id": "1", "message_id": "2"}
CALLS = {
    "discord/channel.post": ("discord_send_message", {"channel_id": "1", "text": "Hi"}),
    "discord/message.edit": ("discord_edit_message", {**IDS, "text": "Hi"}),
    "discord/reaction.add": ("discord_react", {**IDS, "emoji": "x"}),
    "discord/message.pin": ("discord_pin_message", IDS),
    "discord/thread.start": ("discord_start_thread", {"channel_id": "1", "name": "Topic"}),
    "discord/dm.send": ("discord_send_dm", {"user_id": "3", "text": "Hi"}),
    "discord/role.mention": ("discord_mention_role", {"channel_id": "1", "role_id": "4"}),
    "whatsapp/send_template": (
        "whatsapp_send_template",
        {"to": "+15550100", "template_name": "hello", "language": "en", "category": "utility"},
    ),
}


@pytest.fixture
def bot(workspace, service):
    workspace.env |= {"DEILE_BOT_ENDPOINT": service.url, "DEILE_BOT_AUTH_TOKEN": "the-bots-token-0123"}
    return service


def test_each_notifier_sends_text_that_pings_nobody_and_holds_no_secret(workspace, bot):
    workspace.env |= {"DEILE_NOTIFY_WEBHOOK": f"{bot.url}/hook", "DEILE_TELEGRAM_TOKEN": "123:telegram-token"}
    workspace.configure({"notify.telegram_chat": -100, "notify.telegram_api": bot.url, "pipeline.notify_user_id": 5})
    assert workspace.deile("notify", HOSTILE, "the-bots-token-0123").code == 0
    sent = {request.path: request.body for request in bot.received}
    slack, telegram, direct = sent["/hook"], sent["/bot123:telegram-token/sendMessage"], sent["/v1/notify"]

    assert "&lt;!channel&gt;" in slack["text"] and slack["mrkdwn"] is False
    assert telegram["chat_id"] == -100 and "parse_mode" not in telegram and "@everyone" not in telegram["text"]
    assert direct["user_id"] == "5" and direct["message"].count("```") == 2
    assert "the-bots-token" not in str(sent.values())


def test_a_long_notice_reaches_discord_whole_in_parts(workspace, service):
    workspace.env |= {"DEILE_NOTIFY_WEBHOOK": service.url, "DEILE_NOTIFY_WEBHOOK_FORM": "discord"}
    workspace.deile("notify", "😀" * 2_500)
    parts = [request.body["content"] for request in service.received]

    assert "".join(parts).count("😀") == 2_500 and max(len(part.encode("utf-16-le")) for part in parts) <= 4_000
    assert all(request.body["allowed_mentions"] == {"parse": []} for request in service.received)


def test_a_failure_does_not_show_the_webhooks_address_and_nothing_is_sent_twice(workspace, service):
    assert workspace.deile("notify").code == 2
    workspace.env["DEILE_NOTIFY_WEBHOOK"] = f"{service.url}/services/T0/B0/private"
    service.statuses.append(500)
    ran = workspace.deile("notify")

    assert (ran.code, len(service.received)) == (1, 1)
    assert "DEILE_NOTIFY_WEBHOOK" in ran.stderr and "private" not in ran.stderr


def test_the_tools_are_there_only_with_a_bot(workspace, server, request):
    server.script(Say("Hi.", repeat=True))
    workspace.deile("Hello there")
    request.getfixturevalue("bot")
    workspace.deile("Hello there")
    workspace.env["DEILE_BOT_DISABLED"] = "1"
    workspace.deile("Hello there")

    assert ["discord_send_dm" in str(request.body) for request in server.requests] == [False, True, False]


def test_the_nine_tools_post_their_parameters(workspace, bot):
    calls = [call(name, **body) for name, body in CALLS.values()]
    results = workspace.use_tools(*calls, call("discord_get_user_profile", user_id=3))

    assert all(result["ok"] and "77" in result["text"] for result in results)
    assert {request.token for request in bot.received} == {"Bearer the-bots-token-0123"}
    assert {request.path: request.body for request in bot.received} == {
        "/v1/users/3": None,
        **{f"/v1/outbound/{route}": body for route, (_, body) in CALLS.items()},
    }


@pytest.mark.parametrize(("auto", "sent"), [("0", 5), ("1", 7)])
def test_what_interrupts_or_costs_needs_approval(workspace, bot, auto, sent):
    workspace.env["DEILE_BOT_APPROVAL_AUTO"] = auto
    workspace.use_tools(*(call(name, **body) for name, body in CALLS.values()), yes=False)

    assert [request.path.removeprefix("/v1/outbound/") for request in bot.received] == list(CALLS)[:sent]
