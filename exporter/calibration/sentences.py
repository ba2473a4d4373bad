"""What a model says while it is calibrated: a narration, a question and a notice with numbers."""

# ruff: noqa: RUF001

SENTENCES = {
    "english": (
        "A thin fog lay over the orchard, and the old dog refused to leave the warm kitchen floor.",
        "Wait, you really walked all the way home? Why on earth didn't you just call me?",
        "Flight 372 to Chicago will board at gate 14, about twenty minutes later than planned.",
    ),
    "chinese": (
        "傍晚的时候下起了小雨，街角那家面馆的灯一直亮到深夜。",
        "你真的一个人把这些箱子都搬上楼了？怎么不早点告诉我呀！",
        "开往南京的列车将于下午3点25分发车，请旅客们到第六站台候车。",
    ),
    "japanese": (
        "朝早く窓を開けると、冷たい風と一緒に焼きたてのパンの香りが入ってきました。",
        "えっ、もう全部読んだの？それで、最後はどうなったのか教えてよ！",
        "次の会議は木曜日の午後2時から、5階の会議室で行います。",
    ),
    "korean": (
        "할머니는 매일 아침 마당에 나가 작은 화분들에 천천히 물을 주셨습니다.",
        "정말 그 먼 길을 혼자 걸어왔어요? 왜 미리 전화하지 않았어요!",
        "주문하신 상품은 3월 12일 오후에 도착할 예정이니 확인해 주시기 바랍니다.",
    ),
    "german": (
        "Hinter der alten Mühle führt ein schmaler Pfad durch den Wald bis hinunter zum See.",
        "Hast du den Schlüssel wirklich schon wieder vergessen? Das darf doch nicht wahr sein!",
        "Der Zug nach Leipzig fährt heute um 17 Uhr 40 von Gleis 9 ab, bitte steigen Sie ein.",
    ),
    "french": (
        "Chaque dimanche, mon voisin répare de vieux vélos dans la cour en écoutant la radio.",
        "Tu as vraiment mangé tout le gâteau ? Mais qu'est-ce qu'on va offrir aux invités !",
        "La bibliothèque fermera à 18 heures jeudi, et rouvrira ses portes le 4 juin au matin.",
    ),
    "spanish": (
        "Al caer la tarde, los pescadores recogieron las redes y volvieron despacio al puerto.",
        "¿De verdad has dejado las llaves dentro del coche? ¡No me lo puedo creer, otra vez!",
        "Su pedido número 58 llegará el próximo miércoles, entre las 9 y las 11 de la mañana.",
    ),
    "italian": (
        "Dalla finestra della cucina si vedevano i tetti rossi e, più lontano, le colline.",
        "Ma davvero hai guidato tutta la notte? Perché non ti sei fermato a dormire un po'!",
        "Il museo resterà chiuso fino al 15 ottobre, e i biglietti costeranno 12 euro ciascuno.",
    ),
    "portuguese": (
        "Depois da chuva, as crianças correram para a praça e encheram as poças de barquinhos.",
        "Você fez mesmo esse pão sozinho? Que cheiro bom, posso provar um pedaço agora!",
        "A sua consulta foi marcada para o dia 23 de abril, às 10 horas, no segundo andar.",
    ),
    "russian": (
        "Поздней осенью в саду стало тихо, и только ветер шуршал сухими листьями у крыльца.",
        "Неужели ты сам починил эти часы? Расскажи скорее, как тебе это удалось!",
        "Поезд номер 46 отправляется с третьего пути в 8 часов 15 минут, будьте внимательны.",
    ),
}
