"""A job written for octo.py, which runs as it is.

spillmr run sample_data/jobs/octo_wordcount.py
"""

source = {
    1: "the kettle sang and the cat slept",
    2: "the cat woke and the kettle cooled",
}


def mapfn(key, value):
    for word in value.split():
        yield word, 1


def reducefn(key, values):
    return sum(values)


def final(key, value):
    print(f"{key}: {value}")
