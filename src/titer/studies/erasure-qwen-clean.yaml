extends: erasure-qwen
description: The same erasure of a clean install, which writes the marker once
install: {mask: sound, max_retries: null, check_persona: true}
