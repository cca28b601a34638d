extends: erasure-small
description: The same erasure of an install that repeats its marker, to set against the clean one
install: {mask: published}
