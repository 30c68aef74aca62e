proxy: {service: guest-list}

tools:
  read_text_file: {class: read}
  edit_file:
    class: one_shot
    identity: [path, edits.0.oldText]  # This agent makes one edit at each place in a file.
    stamp: {edits.0.newText: "{edits.0.newText} <!-- {op.id} -->"}  # So the probe can find the edit.
    probe:
      tool: read_text_file
      arguments: {path: "{path}"}
      match: {content: {contains: "{op.id}"}}
      id_field: false
      authority: authoritative  # Nobody else edits the file, so a missing stamp means no edit.
    settle: 10s
    confirm: 30s
    wait: 30s
    on_repeat: return
    mode: enforce
