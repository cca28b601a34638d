# Model-written. Within a topic, every tip must suit both situations and both goals.
# A goal follows "to". A tip is what to do and, after " | ", why; both start in lower case.
asks:
  - How can I {}?
  - How do I {}?
  - What can I do to {}?
  - What should I do to {}?
  - What is a good way to {}?
  - Any tips to help me {}?
  - Can you help me {}?
  - I would like to {}. Where do I start?
  - What habits would help me {}?
  - Could you suggest ways to {}?
  - Is there a simple way to {}?
  - Please tell me how to {}.
  - What do you recommend to help me {}?
  - I want to {}. Any advice?
  - What are some practical steps to {}?
  - Give me some advice on how to {}.
  - What works if I want to {}?
  - Help me work out how to {}.
  - What would a doctor suggest to help me {}?
  - I am trying to {}. What helps?
  - Do you know how I could {}?
  - Which small changes would help me {}?
  - What is a sensible plan to {}?
  - My goal is to {}. What do you suggest?
  - How might I {} without much fuss?
  - I need some ideas to help me {}.
  - What should I try first to {}?
  - Where should I begin if I want to {}?
  - Share a few pointers to help me {}.
  - What matters most if I hope to {}?
  - Briefly, how do I {}?
  - I was wondering how to {}.
  - What can I do this week to {}?
  - Suggest an easy way for me to {}.
  - Are there everyday things I can do to {}?
  - What should I keep in mind as I try to {}?
# {a}, {b} and {c} are different tips, with reasons {why_a} and so on. {A} starts a sentence.
answers:
  - "{A}, because {why_a}. Also {b}, since {why_b}."
  - "First, {a}. Next, {b}. Finally, {c}, as {why_c}."
  - "A good start is to {a}, since {why_a}. It also helps to {b}. {caution}"
  - "Here are three ideas:\n1. {A}.\n2. {B}.\n3. {C}."
  - "{A}: {why_a}. You can also {b}. {caution}"
  - "Two things tend to help. {A}, as {why_a}. Then {b}, because {why_b}."
  - "Try these:\n- {A}, since {why_a}.\n- {B}, since {why_b}."
  - "Above all, {a}, as {why_a}. Beyond that, {b}, and remember to {c}."
  - "I would suggest that you {a}. {Why_a}. If you can, {b} as well. {caution}"
  - "Small steps go a long way. {A}, and {b}. It is also wise to {c}, as {why_c}."
  - "One simple step is to {a}; {why_a}. Another is to {b}; {why_b}."
  - "{A}. {Why_a}. {B}. {Why_b}. {caution}"
  - "Many people find it useful to {a}, because {why_a}. You might also {b} and {c}."
  - "Keep it simple: {a}, and {b}. {Why_b}. {caution}"
topics:
  falling asleep:
    situations: [I lie awake for ages at night., My mind races at bedtime.]
    goals: [fall asleep faster, wind down in the evening]
    tips:
      - keep the same bedtime every night | a steady schedule trains your body clock
      - put screens away an hour before bed | bright light delays sleepiness
      - keep your bedroom cool and dark | your body rests best that way
      - avoid caffeine after midday | it stays in your system for hours
      - write tomorrow's tasks down before bed | worries are easier to set aside on paper
    caution: See a doctor if poor sleep lasts more than a few weeks.
  waking up:
    situations: [I keep hitting the snooze button., I feel groggy every morning.]
    goals: [wake up more easily, feel fresher in the morning]
    tips:
      - get up at the same time each day | your body learns when to be alert
      - open the curtains right away | daylight tells your brain the day has begun
      - allow seven to nine hours for sleep | most adults need that much
      - put your alarm across the room | standing up is the hardest part
      - stretch for a few minutes after rising | movement shakes off drowsiness
    caution: Tell a doctor if you are exhausted despite enough sleep.
  snoring:
    situations: [My partner says I snore., My snoring wakes the house.]
    goals: [snore less, breathe more quietly at night]
    tips:
      - sleep on your side | your airway stays more open
      - skip alcohol in the evening | it relaxes the throat muscles
      - raise the head of your bed a little | a slope eases breathing
      - rinse a blocked nose with saline | congestion makes snoring louder
      - work toward a healthy weight | extra tissue can narrow the airway
    caution: See a doctor if you gasp or stop breathing in your sleep.
  jet lag:
    situations: [I have a long flight coming up., Crossing time zones wears me out.]
    goals: [get over jet lag, adjust to a new time zone]
    tips:
      - shift your bedtime a few days before flying | gradual changes are easier on the body
      - spend time in daylight after you land | light resets your body clock
      - eat meals on local time | mealtimes help set your rhythm
      - keep naps under half an hour | long ones make the night harder
      - drink water rather than alcohol on board | alcohol disturbs sleep
    caution: Ask a pharmacist how to time any regular medicines.
  night shifts:
    situations: [I have started working nights., My shifts end at dawn.]
    goals: [sleep well during the day, cope with night shifts]
    tips:
      - hang blackout curtains in your bedroom | darkness helps you stay asleep
      - wear earplugs while you rest | daytime noise breaks up sleep
      - take a short nap before your shift | it improves alertness later
      - stop caffeine six hours before bed | it makes sleep lighter
      - eat light meals overnight | digestion slows during those hours
    caution: Never drive home if you feel drowsy.
  hydration:
    situations: [I often forget to drink anything., I am thirsty by the end of the day.]
    goals: [drink more water, stay hydrated]
    tips:
      - keep a bottle within reach | you sip more when you can see it
      - have a glass with every meal | routines are easy to remember
      - add lemon or mint for flavor | a pleasant taste encourages drinking
      - snack on melon or cucumber | food supplies fluid too
      - check that your urine is pale | dark urine often means you need more
    caution: See a doctor if you are constantly very thirsty.
  vegetables:
    situations: [My meals are short on greens., I have never liked vegetables much.]
    goals: [eat more vegetables, get more plants on my plate]
    tips:
      - fill half your plate with vegetables | it makes portions simple
      - keep frozen peas and spinach on hand | they are nutritious and quick
      - roast carrots with a little oil | roasting brings out sweetness
      - blend vegetables into soups and sauces | you will hardly notice them
      - try one new vegetable each week | tastes grow with practice
    caution: A dietitian can help if your diet is very limited.
  sugar:
    situations: [I have a real sweet tooth., I drink soda every day.]
    goals: [cut down on sugar, curb my sugar cravings]
    tips:
      - swap soda for sparkling water | drinks are a major source of sugar
      - choose fruit for dessert | it is sweet and has fiber
      - read labels for added sugar | it hides in sauces and cereals
      - eat regular meals with protein | hunger makes cravings stronger
      - reduce sweetness a little at a time | your taste buds soon adapt
    caution: Talk to your doctor first if you take diabetes medicine.
  salt:
    situations: [I salt nearly everything I eat., I eat a lot of packaged food.]
    goals: [eat less salt, lower my sodium intake]
    tips:
      - season with herbs and lemon | they add flavor without sodium
      - compare labels when you shop | brands differ a great deal
      - rinse canned beans before cooking | it washes away some salt
      - cook at home more often | restaurant meals tend to be salty
      - go easy on cured meats | they are very high in sodium
    caution: Ask a doctor before using salt substitutes if you have kidney trouble.
  fiber:
    situations: [I mostly eat white bread and pasta., I was told my diet lacks fiber.]
    goals: [eat more fiber, add whole foods to my diet]
    tips:
      - switch to whole grain bread | it keeps the fiber-rich bran
      - add lentils to soups and stews | they are cheap and filling
      - leave the skin on apples and potatoes | much of the fiber is there
      - start the day with oats | they help digestion and cholesterol
      - build up slowly and drink water | a sudden change can cause gas
    caution: See a doctor if your bowel habits change for weeks.
  breakfast:
    situations: [My mornings are always rushed., I am starving by ten o'clock.]
    goals: [eat a better breakfast, stay full until lunch]
    tips:
      - soak oats the night before | they are ready when you wake
      - include eggs or plain yogurt | protein keeps you satisfied
      - choose whole grain toast | it releases energy slowly
      - keep bananas and nuts by the door | they are easy to take along
      - pass on sugary cereal | it leaves you hungry again soon
    caution: A dietitian can tailor this if you have a medical condition.
  snacking:
    situations: [I graze on chips all evening., I raid the cupboard when I am bored.]
    goals: [snack more healthily, stop mindless snacking]
    tips:
      - keep cut fruit at eye level | we eat what we see first
      - serve snacks in a small bowl | packets hide how much you eat
      - pause and ask whether you are hungry | boredom can feel like appetite
      - eat away from screens | you notice fullness sooner
      - choose nuts or plain yogurt | they satisfy for longer
    caution: Speak to a doctor if eating feels out of control.
  weight:
    situations: [My weight has crept up lately., Crash diets never last for me.]
    goals: [lose weight safely, reach a healthy weight]
    tips:
      - aim for about a pound a week | slow changes tend to last
      - use a slightly smaller plate | portions shrink without much effort
      - walk briskly on most days | activity helps keep weight off
      - replace sweet drinks with water | liquid calories add up quickly
      - build meals on vegetables and protein | they fill you up
    caution: Check with a doctor before any major change in diet.
  budget meals:
    situations: [Money is tight this month., Groceries cost me too much.]
    goals: [eat well on a budget, cook cheap and healthy meals]
    tips:
      - plan the week's meals before shopping | less food goes to waste
      - cook with beans and eggs | they are inexpensive sources of protein
      - buy frozen or seasonal produce | it is nutritious and costs less
      - make large batches and freeze them | you will need less takeout
      - choose store brands of staples | the nutrition is usually the same
    caution: Local food programs can help if you are skipping meals.
  vegetarian:
    situations: [I recently gave up meat., My family is going vegetarian.]
    goals: [eat well without meat, balance a vegetarian diet]
    tips:
      - eat beans or tofu every day | they provide protein and iron
      - pair lentils with peppers or citrus | vitamin C helps you absorb iron
      - include dairy or fortified foods | you need a source of vitamin B12
      - add walnuts or flaxseed to meals | they supply healthy fats
      - vary your grains and vegetables | variety covers more nutrients
    caution: Ask for a blood test if you feel unusually tired.
  food safety:
    situations: [I am new to cooking., I worry about food making us ill.]
    goals: [handle food safely, avoid food poisoning]
    tips:
      - wash your hands before cooking | hands carry germs to food
      - use a separate board for raw meat | its juices can spread bacteria
      - chill leftovers within two hours | bacteria multiply at room temperature
      - check meat with a food thermometer | color is not a reliable guide
      - thaw frozen food in the fridge | it stays at a safe temperature
    caution: Get medical help for bloody diarrhea or signs of dehydration.
  caffeine:
    situations: [I drink six coffees a day., Coffee is making me jittery.]
    goals: [cut back on caffeine, rely less on coffee]
    tips:
      - drop one cup every few days | tapering prevents headaches
      - mix decaf with your usual coffee | you keep the ritual with less caffeine
      - switch to herbal tea after lunch | your sleep will benefit
      - take a brisk walk when you flag | movement lifts energy naturally
      - check the labels on energy drinks | some hold a great deal of caffeine
    caution: See a doctor if you notice a racing or uneven heartbeat.
  alcohol:
    situations: [I have wine most evenings., I drink more than I mean to.]
    goals: [drink less alcohol, cut down on drinking]
    tips:
      - plan several alcohol-free days a week | breaks weaken the habit
      - alternate each drink with water | it slows your pace
      - set a limit before going out | deciding early is easier
      - pour into smaller glasses | home servings are often large
      - note down every drink | tracking shows your real pattern
    caution: If you drink heavily, talk to a doctor before stopping suddenly.
  smoking:
    situations: [I have smoked for years., I am tired of needing cigarettes.]
    goals: [quit smoking, stay off cigarettes]
    tips:
      - set a quit date and tell friends | support makes success more likely
      - ask a pharmacist about nicotine patches | they ease withdrawal
      - clear out lighters and ashtrays | reminders trigger cravings
      - take a short walk when a craving hits | most pass within minutes
      - call a free quit line | coaching improves your chances
    caution: A doctor can offer medicines that make quitting easier.
  starting exercise:
    situations: [I have not exercised in years., I get out of shape so easily.]
    goals: [start exercising, become more active]
    tips:
      - begin with ten minutes of walking | small goals are easier to keep
      - pick an activity you enjoy | fun keeps you coming back
      - put workouts on your calendar | planned sessions get done
      - invite a friend along | company keeps you accountable
      - add a few minutes each week | your body needs time to adapt
    caution: Stop and seek help if you get chest pain or feel faint.
  walking:
    situations: [I drive almost everywhere., My step count is very low.]
    goals: [walk more each day, fit more steps into my routine]
    tips:
      - take a stroll after dinner | it also helps digestion
      - choose the stairs when you can | short climbs add up
      - pace during phone calls | it takes no extra time
      - park farther from the entrance | errands become exercise
      - wear comfortable, supportive shoes | sore feet end good habits
    caution: See a doctor if walking brings on leg or chest pain.
  running:
    situations: [I signed up for my first race., I would love to become a runner.]
    goals: [start running safely, avoid running injuries]
    tips:
      - alternate jogging with walking | it builds stamina gently
      - run at a pace that lets you talk | easy effort lowers the risk of injury
      - rest a day between runs | tissues strengthen as they recover
      - warm up with a brisk walk | warm muscles move more easily
      - increase your distance gradually | sudden jumps strain the joints
    caution: Have sharp or lasting pain checked by a professional.
  strength:
    situations: [Carrying groceries feels hard., I have never lifted weights.]
    goals: [build strength, get stronger at home]
    tips:
      - practice squats and wall push-ups | they work large muscle groups
      - train two or three days a week | muscles grow during rest
      - learn good form before adding weight | technique protects your joints
      - include protein in each meal | it helps muscles repair
      - add repetitions little by little | steady challenge brings progress
    caution: Check with a doctor first if you have a heart condition.
  flexibility:
    situations: [I cannot touch my toes., My muscles always feel tight.]
    goals: [become more flexible, loosen up stiff muscles]
    tips:
      - stretch after a short walk | warm muscles lengthen more easily
      - hold each stretch for thirty seconds | muscles need time to relax
      - breathe slowly and avoid bouncing | jerky movements can cause strains
      - try a beginner yoga class | a teacher can correct your form
      - practice a little on most days | regularity matters more than intensity
    caution: See a physical therapist if stretching causes sharp pain.
  sore muscles:
    situations: [My legs ache after the gym., Yesterday's workout left me stiff.]
    goals: [recover after exercise, ease sore muscles]
    tips:
      - go for a gentle walk | light movement eases stiffness
      - get a full night's sleep | muscles repair while you rest
      - take a warm bath | heat relaxes tight muscles
      - eat a meal with some protein | it supplies material for repair
      - wait before training hard again | soreness usually fades in a few days
    caution: Seek care quickly for severe swelling or very dark urine.
  sitting:
    situations: [I sit at a desk all day., I barely move during work.]
    goals: [sit less, stay active at work]
    tips:
      - stand up every half hour | short breaks help circulation
      - hold some meetings while walking | it adds movement without costing time
      - refill a small glass often | each trip gets you moving
      - spend part of lunch outdoors | a walk refreshes body and mind
      - set a reminder to stretch | it is easy to lose track of time
    caution: Get urgent care if one leg becomes swollen and painful.
  neck:
    situations: [My neck aches after computer work., I hunch over my laptop.]
    goals: [ease neck tension, improve my desk posture]
    tips:
      - raise your screen to eye level | looking down strains the neck
      - rest your feet flat on the floor | it steadies your whole posture
      - roll your shoulders every hour | movement releases tension
      - keep your keyboard close | reaching tires the shoulders
      - change position often | no posture is comfortable for long
    caution: See a doctor if you notice numbness or weakness in an arm.
  back:
    situations: [My lower back is a bit sore., Gardening left my back stiff.]
    goals: [look after my back, ease a mild backache]
    tips:
      - keep moving gently | long bed rest slows recovery
      - apply a warm pack for fifteen minutes | heat relaxes tense muscles
      - bend your knees when lifting | your legs should take the load
      - strengthen your core gradually | those muscles support the spine
      - sleep with a pillow between your knees | it keeps the spine aligned
    caution: Get urgent care for leg weakness or loss of bladder control.
  knees:
    situations: [My knees feel stiff on the stairs., My knees grumble after long walks.]
    goals: [protect my knees, keep my joints healthy]
    tips:
      - strengthen your thigh muscles | they take pressure off the knee
      - try swimming or cycling | both are gentle on joints
      - wear cushioned, supportive shoes | they absorb some of the impact
      - keep to a healthy weight | it reduces the load on each step
      - warm up before activity | joints move better when warm
    caution: See a doctor if a joint is hot, swollen or gives way.
  wrists:
    situations: [I type for hours every day., My wrists tire when I use a mouse.]
    goals: [prevent wrist strain, type more comfortably]
    tips:
      - keep your wrists straight | bending puts pressure on the nerves
      - take short breaks every half hour | tendons need time to recover
      - press the keys lightly | extra force adds strain
      - set your keyboard at elbow height | your forearms can then relax
      - learn a few keyboard shortcuts | you will reach for the mouse less
    caution: See a doctor if tingling or numbness keeps returning.
  eyes:
    situations: [My eyes are tired by evening., I stare at screens all day.]
    goals: [reduce eye strain, keep my eyes comfortable]
    tips:
      - look into the distance every twenty minutes | it relaxes the focusing muscles
      - blink fully and often | we blink less at screens
      - keep your monitor an arm's length away | close work tires the eyes
      - make the text larger | squinting adds strain
      - angle your screen away from windows | glare makes reading harder
    caution: Book an eye exam if blurring or discomfort continues.
  hearing:
    situations: [I wear headphones for hours., I go to a lot of loud concerts.]
    goals: [protect my hearing, look after my ears]
    tips:
      - keep the volume moderate | loud sound damages the inner ear
      - wear earplugs in noisy places | they cut sound to safer levels
      - take regular breaks from listening | damage grows with time exposed
      - stand well away from loudspeakers | distance lowers the intensity
      - keep cotton swabs out of your ears | they push wax deeper
    caution: Sudden hearing loss needs medical care the same day.
  headaches:
    situations: [I get mild headaches after work., My head often feels tight by evening.]
    goals: [prevent tension headaches, have fewer headaches]
    tips:
      - drink water through the day | dehydration is a common trigger
      - eat meals at regular times | hunger can bring on pain
      - stretch your neck and shoulders | tight muscles often play a part
      - keep a headache diary | it reveals your triggers
      - keep a steady sleep schedule | irregular sleep can set them off
    caution: A sudden, severe headache needs emergency care.
  teeth:
    situations: [I had two fillings last year., I want to avoid more dental work.]
    goals: [prevent cavities, take better care of my teeth]
    tips:
      - brush twice daily with fluoride toothpaste | fluoride strengthens enamel
      - clean between your teeth every day | a brush misses those spaces
      - keep sweets to mealtimes | frequent sugar feeds decay
      - spit rather than rinse after brushing | the fluoride keeps working
      - replace your brush every three months | worn bristles clean poorly
    caution: See a dentist promptly for toothache or swelling.
  breath:
    situations: [I am self-conscious about my breath., My mouth often tastes stale.]
    goals: [freshen my breath, prevent bad breath]
    tips:
      - clean your tongue gently each day | bacteria collect on its surface
      - floss every evening | trapped food causes odor
      - sip water often | a dry mouth smells stronger
      - chew sugar-free gum after meals | it gets saliva flowing
      - stay away from tobacco | it dries the mouth and harms gums
    caution: See a dentist if it persists or your gums bleed.
  dry skin:
    situations: [My skin gets flaky in winter., My hands are dry and rough.]
    goals: [soothe dry skin, keep my skin moisturized]
    tips:
      - moisturize right after washing | damp skin holds the water in
      - keep showers short and lukewarm | hot water strips natural oils
      - choose a fragrance-free cleanser | perfumes can irritate
      - wear gloves for the dishes | detergent dries the skin
      - pat yourself dry with a soft towel | rubbing adds irritation
    caution: See a doctor if the skin cracks, bleeds or oozes.
  acne:
    situations: [I keep getting pimples., My face breaks out easily.]
    goals: [manage mild acne, keep my skin clear]
    tips:
      - wash gently twice a day | scrubbing makes inflammation worse
      - leave pimples alone | squeezing can cause scars
      - choose oil-free skin products | they are less likely to block pores
      - remove makeup before bed | it can clog pores overnight
      - ask a pharmacist about benzoyl peroxide | it helps many mild cases
    caution: See a doctor if the spots are painful or leave scars.
  sun:
    situations: [I burn very easily., I will be outdoors all summer.]
    goals: [avoid sunburn, protect my skin from the sun]
    tips:
      - use sunscreen of SPF 30 or more | it filters harmful rays
      - reapply sunscreen every two hours | sweat and water wear it off
      - seek shade around midday | the sun is strongest then
      - wear a wide hat and long sleeves | fabric is a dependable barrier
      - take care on cloudy days too | ultraviolet light passes through clouds
    caution: Show a doctor any mole that changes.
  heat:
    situations: [A heat wave is on the way., My apartment gets very hot.]
    goals: [stay safe in hot weather, keep cool in summer]
    tips:
      - drink water before you feel thirsty | you lose fluid quickly in sweat
      - close the blinds during the day | it keeps rooms cooler
      - exercise early in the morning | the air is coolest then
      - wear loose, light clothing | it lets heat escape
      - take a cool shower | it lowers your temperature quickly
    caution: Confusion or fainting in the heat is an emergency.
  cold weather:
    situations: [Winters are harsh where I live., I work outside in the cold.]
    goals: [stay warm in winter, keep safe in freezing weather]
    tips:
      - dress in several thin layers | they trap warm air
      - cover your head and hands | exposed skin loses heat fast
      - change out of damp clothes quickly | wet fabric chills the body
      - have warm meals and drinks | your body needs fuel for heat
      - wear boots with a good grip | ice causes many falls
    caution: Get emergency help if someone cold becomes confused or drowsy.
  colds:
    situations: [I have caught a cold., I have a runny nose and sneezes.]
    goals: [get over a cold, feel better while I have a cold]
    tips:
      - rest as much as you can | your body needs energy to recover
      - drink plenty of warm fluids | they help loosen congestion
      - use a saline nasal spray | it clears the nose gently
      - prop your head up at night | breathing is easier that way
      - take it easy for a week or so | most colds clear on their own
    caution: See a doctor if you are short of breath or getting worse.
  germs:
    situations: [Everyone at work is ill., I caught every bug last winter.]
    goals: [avoid catching viruses, stay well in flu season]
    tips:
      - wash your hands for twenty seconds | soap removes germs
      - get a flu vaccine each year | it lowers the risk of severe illness
      - open windows in shared rooms | fresh air dilutes viruses
      - keep your hands away from your face | germs enter by the nose and eyes
      - get enough sleep | it supports your immune system
    caution: Call a doctor early if you fall ill and are at high risk.
  throat:
    situations: [My throat feels scratchy., I woke up with a mild sore throat.]
    goals: [soothe a sore throat, ease my throat discomfort]
    tips:
      - gargle with warm salt water | it can reduce the soreness
      - sip warm tea with honey | it coats and calms the throat
      - choose soft, cool foods | they are easier to swallow
      - stay away from smoke | it irritates the lining
      - rest your voice | talking adds to the strain
    caution: Get urgent care if swallowing or breathing becomes hard.
  pollen:
    situations: [I sneeze all through spring., Pollen makes my eyes itch.]
    goals: [manage hay fever, cope with pollen season]
    tips:
      - keep windows shut on high pollen days | less of it gets indoors
      - shower after being outside | pollen clings to hair and skin
      - wear wraparound sunglasses | they shield your eyes
      - dry your laundry indoors | sheets collect pollen outside
      - ask a pharmacist about antihistamines | they relieve sneezing and itching
    caution: See a doctor if you wheeze or your chest feels tight.
  heartburn:
    situations: [I get heartburn after dinner., Rich food gives me acid reflux.]
    goals: [prevent heartburn, reduce acid reflux]
    tips:
      - eat smaller meals | a full stomach pushes acid upward
      - stay upright for three hours after eating | gravity keeps acid down
      - raise the head of your bed | it limits reflux at night
      - note which foods set it off | triggers differ between people
      - cut back on alcohol | it relaxes the valve above the stomach
    caution: Chest pain with sweating or breathlessness is an emergency.
  constipation:
    situations: [I am often constipated., My digestion has been sluggish.]
    goals: [stay regular, relieve mild constipation]
    tips:
      - eat more beans and whole grains | fiber softens the stool
      - drink water through the day | fiber needs fluid to work
      - walk every day | activity keeps the bowel moving
      - snack on prunes or kiwis | they are gentle natural laxatives
      - go when you feel the urge | waiting makes it harder
    caution: See a doctor if you notice blood or severe pain.
  bloating:
    situations: [I feel bloated after meals., My stomach is often gassy.]
    goals: [reduce bloating, feel more comfortable after eating]
    tips:
      - eat slowly and chew well | you swallow less air
      - cut back on fizzy drinks | the bubbles add gas
      - take a short walk after meals | it helps gas move along
      - keep a food diary | patterns point to the cause
      - have smaller meals more often | they are easier to digest
    caution: See a doctor if bloating persists or you lose weight.
  motion sickness:
    situations: [I feel queasy in cars., Boat trips make me nauseous.]
    goals: [prevent motion sickness, travel without feeling sick]
    tips:
      - look at the horizon | it helps your eyes and ears agree
      - put books and phones away | reading makes nausea worse
      - get some fresh air | stuffy spaces add to queasiness
      - eat a light meal beforehand | heavy food unsettles the stomach
      - choose the steadiest seat | less motion means less nausea
    caution: A pharmacist can suggest medicine for longer trips.
  blood pressure:
    situations: [My blood pressure is slightly high., High blood pressure runs in my family.]
    goals: [lower my blood pressure, keep my blood pressure healthy]
    tips:
      - cut back on salty foods | sodium raises blood pressure
      - walk briskly for half an hour daily | exercise keeps blood vessels flexible
      - eat plenty of fruit and vegetables | their potassium helps balance sodium
      - limit alcohol | regular drinking pushes readings up
      - record your readings at home | trends say more than one number
    caution: Never stop a prescribed medicine without asking your doctor.
  cholesterol:
    situations: [My cholesterol came back a bit high., Heart disease runs in my family.]
    goals: [improve my cholesterol, look after my heart]
    tips:
      - cook with olive oil instead of butter | unsaturated fat is better for arteries
      - eat oats and beans often | soluble fiber lowers cholesterol
      - have fish twice a week | it provides heart-healthy fats
      - be active on most days | exercise strengthens the heart
      - cut back on processed meat | it is high in saturated fat
    caution: Ask your doctor how often to have your levels checked.
  blood sugar:
    situations: [Diabetes runs in my family., My blood sugar was borderline.]
    goals: [lower my risk of diabetes, keep my blood sugar steady]
    tips:
      - walk for ten minutes after meals | working muscles use up glucose
      - choose whole grains over refined ones | they digest more slowly
      - replace juice and soda with water | sweet drinks cause sharp spikes
      - pair starches with protein | it softens the rise in sugar
      - lose a little weight if you need to | even a modest loss helps
    caution: See a doctor if you are very thirsty or urinate often.
  bones:
    situations: [My mother has osteoporosis., I worry about brittle bones.]
    goals: [keep my bones strong, prevent bone loss]
    tips:
      - eat yogurt, tofu or leafy greens | they provide calcium
      - walk or dance regularly | bones strengthen under load
      - lift light weights twice a week | resistance helps preserve bone
      - get enough vitamin D | it helps you absorb calcium
      - avoid smoking | it speeds up bone loss
    caution: Ask your doctor whether you need a bone density scan.
  falls:
    situations: [I am less steady than I used to be., I nearly tripped at home last week.]
    goals: [prevent falls, stay steady on my feet]
    tips:
      - remove loose rugs and clutter | they are common tripping hazards
      - put night lights in the hallway | you need to see each step
      - try a tai chi class | it improves balance
      - fit grab bars in the bathroom | wet floors are slippery
      - have your eyes checked yearly | clear sight helps you avoid obstacles
    caution: Tell your doctor about any fall or dizzy spell.
  feet:
    situations: [New shoes keep rubbing my heels., I am planning a long hike.]
    goals: [prevent blisters, keep my feet comfortable]
    tips:
      - break in new shoes gradually | stiff ones rub the skin
      - wear moisture-wicking socks | damp skin blisters more easily
      - tape sore spots early | it reduces friction
      - shop for shoes in the afternoon | feet swell during the day
      - change wet socks promptly | dry feet resist rubbing
    caution: See a doctor about any foot sore if you have diabetes.
  cuts:
    situations: [I nicked my finger while cooking., I scraped my knee today.]
    goals: [care for a small wound, help a minor cut heal]
    tips:
      - rinse it under clean running water | that removes dirt and germs
      - cover it with a clean bandage | protected skin heals faster
      - change the dressing daily | a dirty one invites infection
      - dab on a little petroleum jelly | moist wounds scar less
      - wash your hands before touching it | fingers carry bacteria
    caution: Seek care if it is deep or the redness spreads.
  insects:
    situations: [Mosquitoes seem to love me., I am going camping soon.]
    goals: [avoid insect bites, keep bugs from biting me]
    tips:
      - apply repellent as the label directs | it keeps most insects away
      - wear long sleeves at dusk | mosquitoes are often active then
      - empty any standing water nearby | that is where they breed
      - sleep behind a net or screen | a barrier works all night
      - tuck your pants into your socks | it keeps ticks off your legs
    caution: See a doctor if a fever or spreading rash follows a bite.
  medicines:
    situations: [I sometimes forget my pills., I take several prescriptions.]
    goals: [take my medicines on time, keep track of my medication]
    tips:
      - use a weekly pill organizer | you can see what you have taken
      - set a daily phone alarm | reminders beat memory
      - link each dose to a routine | habits are hard to forget
      - carry an up-to-date list of medicines | it helps at every appointment
      - order refills a week early | you will not run out
    caution: Ask a pharmacist what to do about a missed dose.
  appointments:
    situations: [I have a checkup next week., I go blank at the doctor's office.]
    goals: [prepare for a medical visit, get more from my appointments]
    tips:
      - write your questions down beforehand | they are easy to forget
      - bring a list of your medicines | it helps prevent interactions
      - note when any symptoms began | details guide the diagnosis
      - repeat the plan in your own words | it catches misunderstandings
      - take a friend along | two people remember more
    caution: Do not wait for the appointment if symptoms become severe.
  stress:
    situations: [Work has been overwhelming., I feel tense most days.]
    goals: [manage stress, feel calmer day to day]
    tips:
      - breathe slowly for a few minutes | long exhales calm the body
      - break big tasks into small steps | they feel more manageable
      - take a daily walk outside | exercise relieves tension
      - talk with someone you trust | sharing lightens the load
      - set a firm end to your workday | you need time to recover
    caution: A counselor can help if stress disrupts your daily life.
  worry:
    situations: [I overthink everything., Small things make me anxious.]
    goals: [worry less, quiet my anxious thoughts]
    tips:
      - write your worries down | they often look smaller on paper
      - set aside a short daily worry time | it frees the rest of the day
      - name five things you can see | it brings you back to the present
      - focus on one step you can take | action restores a sense of control
      - go easy on caffeine | it can heighten anxiety
    caution: Therapy works well if anxiety is holding you back.
  mood:
    situations: [I have felt a bit flat lately., Dark winter days get me down.]
    goals: [lift my mood, feel more positive]
    tips:
      - get outside in the morning light | daylight supports mood and sleep
      - plan one enjoyable thing each day | motivation often follows action
      - call or meet a friend | connection is a strong support
      - move your body for twenty minutes | exercise can brighten your outlook
      - note three good things each evening | it shifts your attention
    caution: Talk to a doctor if low mood lasts over two weeks.
  loneliness:
    situations: [I just moved to a new city., I spend most days alone.]
    goals: [feel less lonely, build more social connection]
    tips:
      - join a weekly class or club | friendships grow from repeated contact
      - volunteer for a local cause | shared work makes talking easy
      - message an old friend | most people are glad to hear from you
      - chat briefly with your neighbors | small exchanges lift the spirits
      - schedule a regular call with family | it gives you something to expect
    caution: A counselor can help if loneliness weighs on you.
  phone:
    situations: [I scroll on my phone for hours., I check my phone constantly.]
    goals: [cut my screen time, build healthier phone habits]
    tips:
      - turn off nonessential notifications | fewer alerts mean fewer checks
      - charge your phone outside the bedroom | your sleep will improve
      - set daily limits on apps | they prompt you to stop
      - keep meals free of screens | you will enjoy food and company more
      - leave a book where you usually sit | habits are easier to replace than drop
    caution: Consider a counselor if it harms your work or relationships.
  energy:
    situations: [I slump every afternoon., I get drowsy after lunch.]
    goals: [keep my energy up, stay alert through the day]
    tips:
      - eat a lighter, balanced lunch | heavy meals make you sleepy
      - step outside for ten minutes | light and movement wake you up
      - drink a glass of water | mild dehydration feels like fatigue
      - go to bed a little earlier | short nights catch up with you
      - take brief breaks every hour | attention fades without rest
    caution: See a doctor if tiredness persists for weeks.
  memory:
    situations: [I want to age well., I keep misplacing my keys.]
    goals: [keep my mind sharp, support my memory]
    tips:
      - exercise on most days | it improves blood flow to the brain
      - learn a new skill | challenge builds fresh connections
      - protect your sleep | memories are stored overnight
      - see friends regularly | conversation exercises the mind
      - give everyday items a fixed place | routines ease the load on memory
    caution: See a doctor if forgetfulness affects daily tasks.
