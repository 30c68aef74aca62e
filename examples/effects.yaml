tools:
  send_email:
    class: one_shot
    identity: [to]
    keep: [to]
    probe: {fn: "post_office:find_emails", authority: authoritative}
    settle: 30s
    mode: enforce
