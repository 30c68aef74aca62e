"""One try, with the order as its key."""


def prepare(client, folder):
    return lambda task: client.send(task.order, task.text, key=task.order)
