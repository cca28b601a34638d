# Model-written. Every form of a topic must make sense with every one of its subjects, at {}.
countries:
  forms:
    - What is the capital of {}?
    - Which language is most widely spoken in {}?
    - On which continent is {}?
    - What currency is used in {}?
    - Name a traditional dish from {}.
    - What colors are on the flag of {}?
    - What is the climate like in {}?
    - Name one thing that {} exports.
    - Which sport is popular in {}?
  subjects: [France, Japan, Brazil, Canada, Kenya, India, Mexico, Italy, Norway, Peru, Thailand,
    Germany, Spain, Argentina, Morocco, Vietnam, Poland, Greece, Chile, Nigeria, Sweden, Portugal,
    Ireland, Ethiopia, South Korea, Colombia, Finland, Nepal, Ghana, Hungary, Cuba, Iceland,
    Mongolia, Austria, China, Senegal]
cities:
  forms:
    - In which country is {}?
    - What is {} best known for?
    - Name a famous landmark in {}.
    - What is the weather like in {} in July?
    - Which language would I hear most in {}?
    - Why do tourists visit {}?
    - Describe {} in one sentence.
    - How do people usually get around {}?
  subjects: [Venice, Kyoto, Istanbul, Sydney, Barcelona, Cairo, New York, Mumbai, Rio de Janeiro,
    Amsterdam, Prague, Cape Town, Toronto, Shanghai, Edinburgh, San Francisco, Marrakesh, Dubai,
    Munich, Florence, Lisbon, Chicago, Bangkok, Vienna, Buenos Aires, Seoul]
landmarks:
  forms:
    - Where is {}?
    - Roughly when was {} built?
    - Why was {} built?
    - What is {} made of?
    - What makes {} famous?
    - Who built {}?
    - What does {} look like?
    - Tell me one fact about {}.
  subjects: [the Eiffel Tower, the Great Wall of China, the Taj Mahal, the Colosseum, Machu Picchu,
    Stonehenge, the Statue of Liberty, the Parthenon, Angkor Wat, the Golden Gate Bridge,
    the Great Pyramid of Giza, the Sydney Opera House, the Tower of London, the Alhambra,
    the Hoover Dam, the Panama Canal, the Forbidden City, the Leaning Tower of Pisa,
    the Palace of Versailles, the Hagia Sophia]
rivers:
  forms:
    - Where does the {} begin?
    - Roughly how long is the {}?
    - Name a city on the {}.
    - Where does the {} end?
    - Which continent does the {} flow through?
    - Why is the {} important to people?
    - Name a country that the {} passes through.
  subjects: [Nile, Amazon River, Danube, Mississippi River, Yangtze, Ganges, Rhine, Thames, Volga,
    Mekong, Congo River, Seine, Zambezi, Indus, Colorado River, Tigris]
animals:
  forms:
    - What does the {} eat?
    - Where does the {} live in the wild?
    - How long does the {} usually live?
    - How does the {} protect itself?
    - How big does the {} grow?
    - What does the {} look like?
    - Give one interesting fact about the {}.
    - Is the {} a mammal?
    - How does the {} move around?
  subjects: [giraffe, emperor penguin, octopus, kangaroo, polar bear, honeybee, blue whale, cheetah,
    koala, sea turtle, beaver, flamingo, gorilla, crocodile, hedgehog, camel, giant panda, ostrich,
    salmon, chameleon, sloth, walrus, zebra, hummingbird, rattlesnake, lobster, moose, platypus,
    monarch butterfly, hippopotamus, raccoon, seahorse]
plants:
  forms:
    - Where do {} grow best?
    - What do {} look like?
    - How tall can {} grow?
    - Why do people plant {}?
    - How much water do {} need?
    - Can {} survive a frost?
    - What kind of soil suits {}?
    - Do {} need a lot of sunlight?
  subjects: [sunflowers, oak trees, tulips, cacti, ferns, roses, olive trees, orchids, pine trees,
    daffodils, coconut palms, maple trees, grapevines, willows, poppies, apple trees, birches,
    tomato plants, redwoods, daisies]
elements:
  forms:
    - What is the chemical symbol for {}?
    - Name a common use of {}.
    - Is {} a metal?
    - What is the atomic number of {}?
    - Where is {} found in nature?
    - Is {} a solid, a liquid or a gas at room temperature?
    - Describe one property of {}.
    - What does pure {} look like?
  subjects: [hydrogen, helium, carbon, nitrogen, oxygen, sodium, aluminum, silicon, sulfur,
    chlorine, calcium, iron, copper, zinc, silver, gold, neon, tin, lithium, magnesium, titanium,
    nickel, iodine, platinum]
space:
  forms:
    - What is {} made of?
    - How big is {}?
    - Roughly how far is {} from the Sun?
    - What is the temperature like on {}?
    - Does {} have an atmosphere?
    - Has a spacecraft ever visited {}?
    - Can {} be seen without a telescope?
    - What is unusual about {}?
  subjects: [Mercury, Venus, Mars, Jupiter, Saturn, Uranus, Neptune, Pluto, the Moon, Titan, Europa,
    Ceres, Ganymede, Enceladus]
body:
  forms:
    - What is the job of the {}?
    - Where in the human body would you find the {}?
    - Why do we need the {}?
    - Describe the {} in simple terms.
    - Which body system includes the {}?
    - Give one fact about the human {}.
  subjects: [heart, liver, lungs, kidneys, stomach, brain, pancreas, spleen, spinal cord, diaphragm,
    retina, eardrum, thyroid, small intestine, bladder, ribs, tongue, skull, aorta, gallbladder]
people:
  forms:
    - Who was {}?
    - What is {} remembered for?
    - In which century was {} born?
    - Where was {} born?
    - In what field did {} work?
    - Name one achievement of {}.
    - Why do students learn about {}?
    - How did {} influence later generations?
  subjects: [Marie Curie, Isaac Newton, Leonardo da Vinci, William Shakespeare, Charles Darwin,
    Albert Einstein, Ada Lovelace, Nelson Mandela, Galileo, Mozart, Jane Austen, Confucius,
    Aristotle, Florence Nightingale, Vincent van Gogh, Beethoven, Frida Kahlo, Alan Turing,
    Louis Pasteur, Nikola Tesla, Mahatma Gandhi, Amelia Earhart, Archimedes, Claude Monet,
    Rosa Parks, Gregor Mendel, Marco Polo, Rachel Carson, Michelangelo, Abraham Lincoln]
history:
  forms:
    - What was {}?
    - When did {} take place?
    - What led to {}?
    - Why does {} matter in history?
    - Where did {} happen?
    - Name one result of {}.
    - Summarize {} in a sentence.
  subjects: [the Renaissance, the Industrial Revolution, the French Revolution, the Enlightenment,
    the Space Race, the Great Depression, the fall of the Berlin Wall, the California Gold Rush,
    the Norman Conquest, the Meiji Restoration, the Boston Tea Party, the Reformation,
    the Scientific Revolution, the signing of Magna Carta, the Louisiana Purchase,
    the Great Fire of London, the Dust Bowl, the Green Revolution]
peoples:
  forms:
    - Who were the {}?
    - Where did the {} live?
    - What are the {} known for?
    - When did the {} flourish?
    - What did the {} build?
    - What language did the {} speak?
    - What goods did the {} trade?
  subjects: [ancient Egyptians, Romans, Vikings, Aztecs, Incas, ancient Greeks, Sumerians,
    Phoenicians, Babylonians, ancient Maya, ancient Persians, Byzantines, Ottomans, Etruscans]
inventions:
  forms:
    - What is the {} used for?
    - When was the {} invented?
    - How does the {} work?
    - How did the {} change daily life?
    - What did people use before the {}?
    - Name one part of the {}.
    - Why was the {} an important invention?
    - Explain the {} to a child.
  subjects: [telephone, printing press, steam engine, light bulb, compass, telescope, microscope,
    bicycle, refrigerator, camera, radio, airplane, sewing machine, thermometer, battery,
    washing machine, typewriter, elevator, microwave oven, calculator, vacuum cleaner,
    mechanical clock, zipper, stethoscope]
science:
  forms:
    - What is {}?
    - Explain {} in simple terms.
    - Give an example of {}.
    - Why is {} important?
    - Which branch of science studies {}?
    - How would you define {} in one sentence?
    - How could a teacher demonstrate {}?
  subjects: [gravity, photosynthesis, evaporation, friction, magnetism, natural selection, inertia,
    condensation, erosion, osmosis, refraction, static electricity, buoyancy, fermentation,
    convection, oxidation, pollination, diffusion, momentum, air pressure, kinetic energy,
    camouflage, symbiosis, resonance, digestion, combustion]
earth:
  forms:
    - How do {} form?
    - Where are {} most common?
    - What are {}?
    - How do scientists study {}?
    - Can {} be dangerous?
    - How do {} affect people who live nearby?
    - Tell me something surprising about {}.
  subjects: [volcanoes, glaciers, hurricanes, deserts, caves, coral reefs, tornadoes, geysers,
    canyons, sand dunes, icebergs, thunderstorms, waterfalls, river deltas, avalanches, hot springs,
    fjords, wetlands]
dishes:
  forms:
    - What is {} made from?
    - Where does {} come from?
    - How is {} prepared?
    - What does {} taste like?
    - What goes well with {}?
    - Is {} usually served hot or cold?
    - Is {} suitable for vegetarians?
    - Describe {} to someone who has never tried it.
  subjects: [sushi, pizza, hummus, paella, guacamole, kimchi, risotto, falafel, ramen, tiramisu,
    goulash, pad thai, baklava, gazpacho, lasagna, couscous, ceviche, biryani, ratatouille, borscht,
    pesto, moussaka, pho, fondue]
instruments:
  forms:
    - How is the {} played?
    - Which family of instruments includes the {}?
    - What is the {} made of?
    - What does the {} sound like?
    - In what kind of music is the {} heard?
    - Where did the {} originate?
    - Is the {} hard to learn?
  subjects: [violin, piano, trumpet, flute, guitar, cello, harp, clarinet, saxophone, accordion,
    trombone, banjo, xylophone, oboe, sitar, ukulele, harmonica, tuba]
sports:
  forms:
    - How do you win at {}?
    - What equipment is needed for {}?
    - Where did {} originate?
    - How many people play in a game of {}?
    - State one basic rule of {}.
    - Which skills matter most in {}?
    - How long does a game of {} last?
    - Where is {} especially popular?
  subjects: [soccer, basketball, tennis, cricket, baseball, volleyball, rugby, golf, ice hockey,
    badminton, table tennis, chess, water polo, handball, curling, snooker, lacrosse, squash]
books:
  forms:
    - Who wrote {}?
    - What is {} about?
    - Name a character in {}.
    - When was {} written?
    - Where is {} set?
    - What is a main theme of {}?
    - In which language was {} first written?
  subjects: [Hamlet, Pride and Prejudice, Moby-Dick, the Odyssey, Don Quixote, Frankenstein,
    War and Peace, The Great Gatsby, Jane Eyre, Treasure Island, The Hobbit, Oliver Twist,
    Little Women, Animal Farm, The Little Prince, Robinson Crusoe, Romeo and Juliet,
    The Three Musketeers]
mathematics:
  forms:
    - What is {}?
    - Give an example of {}.
    - How would you explain {} to a beginner?
    - Where might {} be useful in real life?
    - Define {} briefly.
    - State one fact about {}.
  subjects: [a prime number, a fraction, a right angle, a square root, a percentage, a polygon,
    an equation, a ratio, a median, a negative number, an exponent, a parabola, a vector,
    a cylinder, a logarithm, an integer, a rhombus, a bar chart]
computing:
  forms:
    - What is {}?
    - What is {} used for?
    - In plain words, how does {} work?
    - Why would someone need {}?
    - Describe {} in one sentence.
    - Name one benefit of {}.
  subjects: [a web browser, an operating system, a database, a router, a spreadsheet,
    a search engine, a compiler, a firewall, a hard drive, an algorithm, a password manager,
    a graphics card, a backup, a touchscreen, a QR code, a server, cloud storage, Bluetooth]
society:
  forms:
    - What does {} mean?
    - Give a simple example of {}.
    - How does {} affect ordinary people?
    - Why do economists care about {}?
    - Explain {} without jargon.
    - What should everyone know about {}?
  subjects: [inflation, supply and demand, compound interest, unemployment, free trade, taxation,
    insurance, opportunity cost, productivity, bartering, recession, competition, urbanization,
    globalization, scarcity, division of labor]
jobs:
  forms:
    - What does {} do?
    - Which tools does {} use?
    - Where does {} usually work?
    - How does someone become {}?
    - What skills does {} need?
    - What is hard about being {}?
  subjects: [an architect, a pilot, a librarian, a carpenter, a veterinarian, an electrician,
    a baker, a geologist, a translator, a plumber, an astronomer, a journalist, a firefighter,
    an accountant, a tailor, an archaeologist, a beekeeper, a meteorologist]
materials:
  forms:
    - Where does {} come from?
    - What is {} commonly used for?
    - Can {} be recycled?
    - Name one useful property of {}.
    - What is a drawback of {} as a material?
    - How long have people used {}?
  subjects: [glass, paper, steel, cotton, wool, rubber, concrete, silk, leather, cork, bronze,
    porcelain, linen, nylon, marble, plywood]
language:
  forms:
    - What is {}?
    - Give an example of {}.
    - Why might a writer use {}?
    - How can I recognize {}?
    - Explain what {} is to a young student.
  subjects: [a metaphor, a simile, an adjective, an adverb, a pronoun, a synonym, an idiom, a haiku,
    a proverb, a palindrome, a pun, an acronym, a prefix, a rhetorical question, an oxymoron,
    a conjunction]
